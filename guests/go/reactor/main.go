//go:build go1.24

// A library whose export switches goroutines.
package main

import "runtime"

var (
	total uint64
	kept  []byte
)

//go:noinline
func work() {
	runtime.Gosched()
	kept = make([]byte, 1024)
	for i := uint64(0); i < 20000; i++ {
		total = total*31 + i
	}
}

//go:wasmexport serve
func serve(rounds int32) {
	for ; rounds > 0; rounds-- {
		work()
	}
}

func main() {}
