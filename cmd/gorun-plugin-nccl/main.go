//go:build cgo

// Command gorun-plugin-nccl serves the nccl backend. gorun starts it.
package main

import (
	"github.com/gorun-hpc/gorun/plugins"
	"github.com/gorun-hpc/gorun/plugins/nccl"
)

func main() { plugins.Serve(nccl.New()) }
