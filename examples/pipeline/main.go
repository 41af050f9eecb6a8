// Pipeline passes micro-batches through the ranks, each of which is one stage.
// Receives, compute and sends have a stream each, so a stage takes in its next
// micro-batch and hands on its last while it computes.
//
//	gorun -np 4 --trace pipeline.json bin/examples/pipeline
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gorun-hpc/gorun/ccl"
)

const (
	microBatches = 16
	width        = 1 << 16
	// slots is how many micro-batches a stage holds: one coming, one in work, one going.
	slots = 3
)

func main() {
	log.SetFlags(0)
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// layer is what a stage does to one value.
func layer(stage int, value uint32) uint32 { return 31*value + uint32(stage) }

func run(ctx context.Context) error {
	world, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	defer world.Close()
	stage, stages := world.Rank(), world.Size()
	receives, compute, sends := world.Stream(1), world.Stream(2), world.Stream(3)

	var buffers [slots]ccl.Buffer
	for i := range buffers {
		if buffers[i], err = world.Alloc(ctx, ccl.Uint32, width); err != nil {
			return err
		}
	}
	// The layer runs on the host, so that this program needs no cgo.
	values := make([]uint32, width)
	var released [slots]*ccl.Work
	for batch := range microBatches {
		buffer := buffers[batch%slots]
		if earlier := released[batch%slots]; earlier != nil {
			receives.After(earlier)
			compute.After(earlier)
		}
		if stage > 0 {
			compute.After(receives.Recv(buffer, stage-1))
			compute.Copy(ccl.Slice(values), buffer)
		}
		last := compute.Func(fmt.Sprint("micro-batch ", batch), func() error {
			return process(values, batch, stage, stages)
		})
		if stage < stages-1 {
			sends.After(compute.Copy(buffer, ccl.Slice(values)))
			last = sends.Send(buffer, stage+1)
		}
		released[batch%slots] = last
	}
	if err := errors.Join(receives.Synchronize(ctx), compute.Synchronize(ctx), sends.Synchronize(ctx)); err != nil {
		return err
	}
	if stage == stages-1 {
		fmt.Printf("%d micro-batches came through %d stages right\n", microBatches, stages)
	}
	return nil
}

// process applies the stage's layer. The first stage makes the input, and the last checks the output.
func process(values []uint32, batch, stage, stages int) error {
	for i := range values {
		input := uint32(batch*width + i)
		if stage == 0 {
			values[i] = input
		}
		values[i] = layer(stage, values[i])
		if stage == stages-1 {
			for each := range stages {
				input = layer(each, input)
			}
			if values[i] != input {
				return fmt.Errorf("micro-batch %d, element %d: got %d, want %d", batch, i, values[i], input)
			}
		}
	}
	return nil
}
