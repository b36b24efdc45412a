// Work whose profile is known. Usage: go-VERSION.wasm split|stacks|runtime|heap ROUNDS
package main

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"
)

var (
	total uint64
	kept  any
)

// Small enough to be inlined.
func spin(turns int) {
	for i := 0; i < turns; i++ {
		total = total*31 + uint64(i)
	}
}

// Each switch leaves the wasm stack without this function's callers.
//
//go:noinline
func work(rounds int) {
	for i := 0; i < rounds; i++ {
		runtime.Gosched()
		spin(20000)
	}
}

//go:noinline
func heavy(rounds int) { work(3 * rounds) }

//go:noinline
func light(rounds int) { work(rounds) }

func split(rounds int) {
	for i := 0; i < rounds; i++ {
		var group sync.WaitGroup
		group.Add(1)
		go func() {
			heavy(5)
			group.Done()
		}()
		light(5)
		group.Wait()
	}
}

// Prints its callers as Go sees them, then allocates and works beneath them.
//
//go:noinline
func witness(rounds int) {
	addresses := make([]uintptr, 64)
	frames := runtime.CallersFrames(addresses[:runtime.Callers(2, addresses)])
	var stack []string
	for frame, more := frames.Next(); more; frame, more = frames.Next() {
		stack = append(stack, fmt.Sprintf("%s %s:%d", frame.Function, frame.File, frame.Line))
	}
	fmt.Println(strings.Join(stack, ";"))
	kept = make([]byte, 4096)
	work(rounds)
}

type visitor interface{ visit(rounds int) }
type größe struct{ depth, padding int }

func (g größe) visit(rounds int) {
	if g.depth == 0 {
		defer inlinedTwice(rounds)
		return
	}
	größe{depth: g.depth - 1}.visit(rounds)
}

func inlinedOnce(rounds int)  { witness(rounds) }
func inlinedTwice(rounds int) { inlinedOnce(rounds) }

func stacks(rounds int) {
	inlinedTwice(rounds)
	done := make(chan bool)
	for _, each := range []visitor{größe{depth: 3}, &größe{}} {
		go func(each visitor) {
			each.visit(rounds)
			done <- true
		}(each)
		<-done
	}
	time.Sleep(time.Duration(rounds) * 10 * time.Microsecond)
}

type node struct{ left, right *node }

//go:noinline
func grow(depth int) *node {
	if depth == 0 {
		return nil
	}
	return &node{grow(depth - 1), grow(depth - 1)}
}

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + 1
}

//go:noinline
func compare(a, b []byte) {
	total += uint64(bytes.Compare(a, b) + bytes.IndexByte(a, 1))
}

// Collects garbage, grows stacks and calls the helpers that have no frame.
func useRuntime(rounds int) {
	done, zeros := make(chan int), make([]byte, 1<<16)
	for i := 0; i < rounds; i++ {
		kept = grow(14)
		go func() { done <- descend(1500) }()
		total += uint64(<-done)
		compare(zeros[1:], zeros[2:])
	}
}

// Each size is one of the allocator's classes, so that Go's count of bytes is what was asked for.
//
//go:noinline
func allocate(rounds int) {
	for i := 0; i < rounds; i++ {
		kept = new([64]byte)
		kept = new(node)
		kept = new([1 << 16]byte)
		kept = &make([]*node, 4+i%2*4)[0]
		kept = new(struct{})
	}
}

func heap(rounds int) {
	var before, after runtime.MemStats
	// The first collection starts the collector's goroutines.
	runtime.GC()
	runtime.ReadMemStats(&before)
	allocate(rounds)
	runtime.ReadMemStats(&after)
	fmt.Println(after.Mallocs-before.Mallocs, after.TotalAlloc-before.TotalAlloc)
}

func main() {
	rounds, _ := strconv.Atoi(os.Args[2])
	modes := map[string]func(int){"split": split, "stacks": stacks, "runtime": useRuntime, "heap": heap}
	modes[os.Args[1]](rounds)
}
