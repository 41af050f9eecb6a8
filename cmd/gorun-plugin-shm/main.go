// Command gorun-plugin-shm serves the host backend from a plugin process, so
// that --backend shm --placement plugin exercises that path on any machine.
package main

import (
	"github.com/gorun-hpc/gorun/plugins"
	"github.com/gorun-hpc/gorun/plugins/shm"
)

func main() { plugins.Serve(shm.New()) }
