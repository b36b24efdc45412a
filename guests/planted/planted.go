// Each mode has one line to find, which is marked, among others that look as busy.
package main

import (
	"bytes"
	"fmt"
	"os"
	"slices"
)

var log [][]byte

// The last scores, which keeps each round's from lying on the stack.
var last []uint32

func scores(round uint32) []uint32 {
	scores := make([]uint32, 2000)
	for at := range scores {
		scores[at] = (uint32(at) + round) * 2654435761
	}
	return scores
}

func median(scores []uint32) uint32 {
	slices.Sort(scores) // planted: slow
	return scores[len(scores)/2]
}

func remember(round uint32) {
	entry := bytes.Repeat([]byte{byte(round)}, 4000) // planted: leak
	log = append(log, entry)
}

func export(round uint32) uint32 {
	image := bytes.Repeat([]byte{byte(round)}, 24<<20) // planted: peak
	return uint32(len(image))
}

func main() {
	mode, sum := os.Args[1], uint32(0)
	for round := uint32(0); round < 4000; round++ {
		scores := scores(round)
		last = scores
		switch {
		case mode == "slow" && round%4 == 0:
			sum += median(scores)
		case mode == "leak":
			remember(round)
		case mode == "peak" && round == 2000:
			sum += export(round)
		}
	}
	fmt.Println(sum, len(log))
}
