// Command gorun-plugin-sdma serves the sdma backend. gorun starts it.
package main

import (
	"github.com/gorun-hpc/gorun/plugins"
	"github.com/gorun-hpc/gorun/plugins/sdma"
)

func main() { plugins.Serve(sdma.New()) }
