// Command gorun-plugin-toy serves the toy backend.
package main

import (
	"github.com/gorun-hpc/gorun/plugins"

	"example.com/gorun-plugin-toy/toy"
)

func main() { plugins.Serve(toy.Backend{}) }
