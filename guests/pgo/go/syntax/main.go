// Parses Go source, counts its names on several goroutines, and formats it again.
// Usage: go-syntax.wasm SOURCE ROUNDS
package main

import (
	"bytes"
	"crypto/sha1"
	"fmt"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"log"
	"os"
	"strconv"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func countNames(declaration ast.Decl, counts chan<- map[string]int) {
	names := map[string]int{}
	for node := range ast.Preorder(declaration) {
		if name, isName := node.(*ast.Ident); isName {
			names[name.Name]++
		}
	}
	counts <- names
}

func main() {
	source := must(os.ReadFile(os.Args[1]))
	for range must(strconv.Atoi(os.Args[2])) {
		files := token.NewFileSet()
		file := must(parser.ParseFile(files, "", source, parser.ParseComments))
		counts, names := make(chan map[string]int), map[string]int{}
		for _, declaration := range file.Decls {
			go countNames(declaration, counts)
		}
		for range file.Decls {
			for name, count := range <-counts {
				names[name] += count
			}
		}
		var text bytes.Buffer
		must(0, format.Node(&text, files, file))
		fmt.Printf("%d %x\n", len(names), sha1.Sum(text.Bytes()))
	}
}
