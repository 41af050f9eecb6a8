//go:build pmix

// Command gorun-plugin-pmix is the PMIx server that gorun starts for Open MPI programs.
package main

import "github.com/gorun-hpc/gorun/plugins/pmix"

func main() { pmix.Serve() }
