// Counts primes, with nearly all the time in isPrime.
package main

import "fmt"

//go:noinline
func isPrime(number uint32) bool {
	for divisor := uint32(2); divisor*divisor <= number; divisor++ {
		if number%divisor == 0 {
			return false
		}
	}
	return true
}

func main() {
	count := 0
	for number := uint32(2); number < 1_000_000; number++ {
		if isPrime(number) {
			count++
		}
	}
	fmt.Println(count)
}
