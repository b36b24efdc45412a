// Decodes JSON, searches it, sorts what it finds, and compresses the result.
// Usage: go-text.wasm DOCUMENT ROUNDS
package main

import (
	"bytes"
	"compress/flate"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"regexp"
	"sort"
	"strconv"
)

var words = regexp.MustCompile(`[A-Za-z]+[-./][a-z0-9]+`)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	document := must(os.ReadFile(os.Args[1]))
	for range must(strconv.Atoi(os.Args[2])) {
		var value any
		if err := json.Unmarshal(document, &value); err != nil {
			log.Fatal(err)
		}
		compact := must(json.Marshal(value))
		found := words.FindAllString(string(compact[:len(compact)/4]), -1)
		sort.Slice(found, func(a, b int) bool { return found[a] < found[b] })
		var packed bytes.Buffer
		writer := must(flate.NewWriter(&packed, flate.DefaultCompression))
		must(writer.Write(compact))
		must(0, writer.Close())
		fmt.Println(len(compact), len(found), found[len(found)/2], packed.Len())
	}
}
