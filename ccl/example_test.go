package ccl_test

import (
	"context"
	"fmt"
	"log"

	"github.com/gorun-hpc/gorun/ccl"
)

// Under gorun -np 4, each rank prints [4 8 12]. Outside a launcher the world has one rank.
func Example() {
	ctx := context.Background()
	world, err := ccl.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer world.Close()

	values := []float32{1, 2, 3}
	x := ccl.Slice(values)
	if err := world.AllReduce(ctx, x, x, ccl.Sum); err != nil {
		log.Fatal(err)
	}
	fmt.Println(world.Rank(), values)
	// Output: 0 [1 2 3]
}

// mustInit stands for the start of the package's example.
func mustInit() (context.Context, *ccl.Comm) {
	ctx := context.Background()
	world, err := ccl.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}
	return ctx, world
}

// Each rank passes a value to the next one in a ring.
func ExampleComm_Batch() {
	ctx, world := mustInit()
	defer world.Close()
	received := make([]int32, 1)
	outgoing, incoming := ccl.Slice([]int32{7}), ccl.Slice(received)

	next, previous := (world.Rank()+1)%world.Size(), (world.Rank()+world.Size()-1)%world.Size()
	err := world.Batch(ctx, ccl.SendTo(outgoing, next), ccl.RecvFrom(incoming, previous))
	fmt.Println(received, err)
	// Output: [7] <nil>
}

func ExampleComm_AllocHost() {
	ctx, world := mustInit()
	defer world.Close()
	const n = 3

	gradients, err := world.AllocHost(ctx, ccl.Float32, n)
	if err != nil {
		log.Fatal(err)
	}
	values, err := ccl.View[float32](gradients) // compute into this slice
	if err != nil {
		log.Fatal(err)
	}
	values[1] = 0.5
	err = world.AllReduce(ctx, gradients, gradients, ccl.Avg)
	fmt.Println(values, err)
	if err := gradients.Free(); err != nil {
		log.Fatal(err)
	}
	// Output: [0 0.5 0] <nil>
}

// A function on one stream uses what another stream has gathered.
func ExampleStream_After() {
	ctx, world := mustInit()
	defer world.Close()
	all := make([]float32, 2*world.Size())
	weights, shard := ccl.Slice(all), ccl.Slice([]float32{1, 2})
	compute := func() error {
		_, err := fmt.Println(all)
		return err
	}

	gather := world.Stream(1).AllGather(weights, shard) // returns at once
	world.Stream(2).After(gather)                       // stream 2 waits, and the caller does not
	work := world.Stream(2).Func("layer", compute)
	err := work.Wait(ctx)
	if err != nil {
		log.Fatal(err)
	}
	// Output: [1 2]
}

// An allreduce is captured into a graph. This needs a GPU and rank placement.
func ExampleComm_DeviceStream() {
	_, world := mustInit()
	defer world.Close()
	var stream, address uintptr // from cuStreamCreate and cuMemAlloc
	const n = 1024

	s := world.DeviceStream(stream) // after cuStreamBeginCapture
	x := ccl.Wrap(address, ccl.Float32, n)
	err := s.AllReduce(x, x, ccl.Sum).Err()
	if err != nil {
		log.Fatal(err)
	}
}
