// Train fits a small neural network by data-parallel gradient descent. Each
// rank takes a part of every batch, so the loss is that of a one-rank run.
//
//	gorun -np 4 bin/examples/train
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"github.com/gorun-hpc/gorun/ccl"
)

const (
	batchSize    = 256
	learningRate = 0.1
)

func main() {
	log.SetFlags(0)
	steps := flag.Int("steps", 200, "batches to train on")
	flag.Parse()
	if err := train(context.Background(), *steps); err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context, steps int) error {
	world, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer world.Close()

	// Every rank starts from rank 0's weights.
	weights := randomWeights(uint64(world.Rank()))
	if err := world.Broadcast(ctx, ccl.Slice(weights), 0); err != nil {
		return err
	}
	// The gradient and the loss travel together, through the device if there is one.
	sums := make([]float32, weightCount+1)
	gradient, loss := sums[:weightCount], &sums[weightCount]
	shared, err := world.Alloc(ctx, ccl.Float32, len(sums))
	if err != nil {
		return err
	}
	stream := world.Stream(1)

	for step := 1; step <= steps; step++ {
		clear(sums)
		for i := world.Rank(); i < batchSize; i += world.Size() {
			x, y := sample(step, i)
			*loss += backpropagate(weights, gradient, x, y)
		}
		stream.Copy(shared, ccl.Slice(sums))
		stream.AllReduce(shared, shared, ccl.Sum)
		stream.Copy(ccl.Slice(sums), shared)
		if err := stream.Synchronize(ctx); err != nil {
			return err
		}
		for i := range weights {
			weights[i] -= learningRate * gradient[i] / batchSize
		}
		if world.Rank() == 0 && (step == 1 || step%20 == 0) {
			fmt.Printf("step %d loss %.6f\n", step, *loss/batchSize)
		}
	}
	return shared.Free()
}
