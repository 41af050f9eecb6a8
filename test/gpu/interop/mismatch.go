//go:build cgo

package main

import (
	"context"

	"github.com/gorun-hpc/gorun/ccl"
)

// mistake is made by two ranks, with buffers of 8 elements. The vendors' libraries complete each, with wrong data.
type mistake func(ctx context.Context, world *ccl.Comm, dst, src ccl.Buffer) error

// amidGoodCalls hides a mistake among more operations than the agent's board holds.
func amidGoodCalls(wrong mistake) func(context.Context, *ccl.Comm) error {
	return func(ctx context.Context, world *ccl.Comm) error {
		dst, src := must(world.Alloc(ctx, ccl.Int32, 8)), must(world.Alloc(ctx, ccl.Int32, 8))
		need(world.AllReduce(ctx, dst, src, ccl.Sum))
		need(wrong(ctx, world, dst, src))
		var last *ccl.Work
		for range 200 {
			last = world.Stream(1).AllReduce(dst, src, ccl.Sum)
		}
		return last.Wait(ctx)
	}
}

func otherReduction(ctx context.Context, world *ccl.Comm, dst, src ccl.Buffer) error {
	return world.AllReduce(ctx, dst, src, []ccl.Reduction{ccl.Sum, ccl.Max}[world.Rank()])
}

func otherTypeInTransfer(ctx context.Context, world *ccl.Comm, dst, src ccl.Buffer) error {
	if world.Rank() == 0 {
		return world.Send(ctx, src, 1)
	}
	return world.Recv(ctx, dst.As(ccl.Float32), 0)
}

// crossedCommunicators uses two communicators, which share one of the vendor's, in opposite orders.
func crossedCommunicators(ctx context.Context, world *ccl.Comm, dst, src ccl.Buffer) error {
	comms := []*ccl.Comm{world, must(world.Split(ctx, 0, 0))}
	need(comms[world.Rank()].AllReduce(ctx, dst, src, ccl.Sum))
	return comms[1-world.Rank()].AllReduce(ctx, dst, src, ccl.Sum)
}
