package schedule_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/schedule"
)

// layer multiplies its input by its weights, element by element.
func layer(reads, writes []ccl.Buffer) error {
	x, errX := ccl.View[float32](reads[0])
	weights, errWeights := ccl.View[float32](reads[1])
	y, errY := ccl.View[float32](writes[0])
	if err := errors.Join(errX, errWeights, errY); err != nil {
		return err
	}
	for i := range y {
		y[i] = x[i] * weights[i]
	}
	return nil
}

// Each layer gathers its weights, which the plan may do while the layer before it computes.
func Example() {
	ctx := context.Background()
	world, err := ccl.Init(ctx, ccl.WithBackend("shm"))
	if err != nil {
		log.Fatal(err)
	}
	defer world.Close()
	result := make([]float32, 2)
	input, output := ccl.Slice([]float32{1, 2}), ccl.Slice(result)
	shards := []ccl.Buffer{ccl.Slice([]float32{2, 3}), ccl.Slice([]float32{5, 7})}

	g := schedule.New(world)
	x := g.Use(input)
	for _, shard := range shards {
		weights, y := g.Temp(ccl.Float32, world.Size()*shard.Len()), g.Temp(ccl.Float32, x.Len())
		g.AllGather(weights, g.Use(shard))
		g.Compute(schedule.Task{
			Name: "layer", Reads: []schedule.Value{x, weights}, Writes: []schedule.Value{y}, Run: layer,
		})
		x = y
	}
	g.Copy(g.Use(output), x)

	plan, err := g.Compile(ctx, schedule.Options{MemoryLimit: 1 << 30})
	if err != nil {
		log.Fatal(err)
	}
	defer plan.Close()
	err = plan.Run(ctx)
	fmt.Println(result, err)
	// Output: [10 42] <nil>
}
