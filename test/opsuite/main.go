// Opsuite checks every operation against a serial reference, on whatever
// backend, placement and nodes it is started with:
//
//	gorun -np 3 build/opsuite
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/ccltest"
)

func main() {
	log.SetFlags(0)
	var suite ccltest.Suite
	flag.Uint64Var(&suite.Seed, "seed", 1, "seed of the random cases")
	flag.IntVar(&suite.Rounds, "rounds", 8, "cases of each operation")
	flag.IntVar(&suite.Steps, "steps", 60, "operations in the random program over streams and sub-groups")
	flag.IntVar(&suite.MaxCount, "max-count", 1<<16, "most elements in a rank's share")
	flag.BoolVar(&suite.RankOrder, "rank-order", false,
		"demand the bits of a reduction in rank order, as shm and sdma give on one node")
	flag.Parse()
	if err := run(context.Background(), suite); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, suite ccltest.Suite) error {
	world, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer world.Close()
	checked, err := suite.Run(ctx, world)
	if err != nil {
		return err
	}
	// Only a rank that has passed gets here.
	if err := world.Barrier(ctx); err != nil {
		return err
	}
	if setup := world.Setup(); world.Rank() == 0 {
		fmt.Printf("ok: %d operations on %d ranks, backend %s, %s placement\n", checked, world.Size(),
			setup.Backend.Name, setup.Placement)
	}
	return world.Close()
}
