//go:build cgo

package main

// Built with cgo, the suite can run the device backends in rank placement too.
import (
	_ "github.com/gorun-hpc/gorun/plugins/hccl"
	_ "github.com/gorun-hpc/gorun/plugins/nccl"
	_ "github.com/gorun-hpc/gorun/plugins/sdma"
)
