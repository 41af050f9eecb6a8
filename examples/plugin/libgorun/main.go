// Libgorun is gorun's C library with the toy backend linked in, so that C and Python programs run it inside the rank.
//
//	go build -buildmode=c-shared -o libgorun.so ./libgorun
package main

import (
	_ "github.com/gorun-hpc/gorun/bindings/capi"

	_ "example.com/gorun-plugin-toy/toy"
)

func main() {}
