// Libgorun is lib/libgorun.so: the C interface with gorun's own backends linked in.
package main

import (
	_ "github.com/gorun-hpc/gorun/bindings/capi"
	_ "github.com/gorun-hpc/gorun/plugins/hccl"
	_ "github.com/gorun-hpc/gorun/plugins/nccl"
	_ "github.com/gorun-hpc/gorun/plugins/sdma"
)

func main() {}
