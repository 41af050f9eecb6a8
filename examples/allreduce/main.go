// Allreduce sums a vector over all ranks, on their devices if they have any, and checks the result.
//
//	gorun -np 8 bin/examples/allreduce
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/gorun-hpc/gorun/ccl"
)

func main() {
	log.SetFlags(0)
	length := flag.Uint("n", 1<<20, "elements in the vector")
	flag.Parse()
	if err := run(context.Background(), int(*length)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, length int) error {
	world, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer world.Close()
	rank, size := world.Rank(), world.Size()

	vector, err := world.Alloc(ctx, ccl.Float32, length)
	if err != nil {
		return err
	}
	defer func() { _ = vector.Free() }()
	values := make([]float32, length)
	for i := range values {
		values[i] = float32(rank + i%100)
	}
	if err := world.Copy(ctx, vector, ccl.Slice(values)); err != nil {
		return err
	}
	if err := world.AllReduce(ctx, vector, vector, ccl.Sum); err != nil {
		return err
	}
	if err := world.Copy(ctx, ccl.Slice(values), vector); err != nil {
		return err
	}

	for i, got := range values {
		if want := float32(size*(size-1)/2 + size*(i%100)); got != want {
			return fmt.Errorf("rank %d: element %d is %v, and should be %v", rank, i, got, want)
		}
	}
	fmt.Printf("rank %d of %d: the sum of %d elements is right (backend %s)\n",
		rank, size, length, world.Setup().Backend.Name)
	return nil
}
