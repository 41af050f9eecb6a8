// Gorun-bench is the rank of gorun bench for rank placement and --overlap: unlike gorun, it links
// the vendors' backends.
package main

import (
	"context"
	"log"
	"os"

	"github.com/gorun-hpc/gorun/cmd/internal/bench"
	"github.com/gorun-hpc/gorun/cmd/internal/bench/overlap"
	_ "github.com/gorun-hpc/gorun/plugins/hccl"
	_ "github.com/gorun-hpc/gorun/plugins/nccl"
	_ "github.com/gorun-hpc/gorun/plugins/sdma"
)

func main() {
	log.SetFlags(0)
	options, _, others, err := bench.Parse(os.Args[1:])
	switch {
	case err != nil || len(others) > 0:
		log.Fatal("gorun-bench is started by gorun bench: see gorun bench --help")
	case options.Overlap:
		err = overlap.Run(context.Background(), options)
	default:
		err = bench.Run(context.Background(), options)
	}
	if err != nil {
		log.Fatal("gorun bench: ", err)
	}
}
