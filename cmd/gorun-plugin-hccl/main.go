//go:build cgo

// Command gorun-plugin-hccl serves the hccl backend. gorun starts it.
package main

import (
	"github.com/gorun-hpc/gorun/plugins"
	"github.com/gorun-hpc/gorun/plugins/hccl"
)

func main() { plugins.Serve(hccl.New()) }
