// A program whose goroutines switch and whose stacks grow in the middle of its functions.
package main

import "fmt"

func depth(n int) int {
	var pad [64]int
	pad[n%64] = n
	if n == 0 {
		return 0
	}
	return depth(n-1) + pad[(n+1)%64] + 1
}

func produce(out chan<- int, count int) {
	for i := 0; i < count; i++ {
		out <- depth(100 * i)
	}
	close(out)
}

func never(n int) {
	fmt.Println("negative", n)
}

func halve(n int) int {
	for n%2 == 0 && n > 0 {
		n /= 2
	}
	return n
}

func main() {
	numbers := make(chan int)
	go produce(numbers, 10)
	sum := 0
	for n := range numbers {
		if n < 0 {
			never(n)
		}
		sum += halve(n)
	}
	fmt.Println(sum)
}
