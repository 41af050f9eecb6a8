// Package operation holds a call of ccl as data.
package operation

import (
	"context"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Call is the arguments of any operation from AllReduce to Copy.
type Call struct {
	Kind      backend.Kind
	Reduction ccl.Reduction
	Root      int
	// Dst is also a broadcast's buffer.
	Dst, Src ccl.Buffer
	// DstCounts and SrcCounts hold the shares of the buffer that has one for each rank.
	DstCounts, SrcCounts []int
	Transfers            []ccl.Transfer
}

// Run performs the operation with a blocking call.
func (call *Call) Run(ctx context.Context, c *ccl.Comm) error {
	switch call.Kind {
	case backend.AllReduce:
		return c.AllReduce(ctx, call.Dst, call.Src, call.Reduction)
	case backend.Reduce:
		return c.Reduce(ctx, call.Dst, call.Src, call.Reduction, call.Root)
	case backend.Broadcast:
		return c.Broadcast(ctx, call.Dst, call.Root)
	case backend.AllGather:
		return c.AllGather(ctx, call.Dst, call.Src)
	case backend.Gather:
		return c.Gather(ctx, call.Dst, call.Src, call.Root)
	case backend.Scatter:
		return c.Scatter(ctx, call.Dst, call.Src, call.Root)
	case backend.ReduceScatter:
		return c.ReduceScatter(ctx, call.Dst, call.Src, call.Reduction)
	case backend.AllToAll:
		return c.AllToAll(ctx, call.Dst, call.Src)
	case backend.AllGatherV:
		return c.AllGatherV(ctx, call.Dst, call.Src, call.DstCounts)
	case backend.GatherV:
		return c.GatherV(ctx, call.Dst, call.Src, call.DstCounts, call.Root)
	case backend.ScatterV:
		return c.ScatterV(ctx, call.Dst, call.Src, call.SrcCounts, call.Root)
	case backend.ReduceScatterV:
		return c.ReduceScatterV(ctx, call.Dst, call.Src, call.SrcCounts, call.Reduction)
	case backend.AllToAllV:
		return c.AllToAllV(ctx, call.Dst, call.Src, call.DstCounts, call.SrcCounts)
	case backend.Copy:
		return c.Copy(ctx, call.Dst, call.Src)
	case backend.Barrier:
		return c.Barrier(ctx)
	}
	return c.Batch(ctx, call.Transfers...)
}

// Start puts the operation in a stream.
func (call *Call) Start(s ccl.Stream) *ccl.Work {
	switch call.Kind {
	case backend.AllReduce:
		return s.AllReduce(call.Dst, call.Src, call.Reduction)
	case backend.Reduce:
		return s.Reduce(call.Dst, call.Src, call.Reduction, call.Root)
	case backend.Broadcast:
		return s.Broadcast(call.Dst, call.Root)
	case backend.AllGather:
		return s.AllGather(call.Dst, call.Src)
	case backend.Gather:
		return s.Gather(call.Dst, call.Src, call.Root)
	case backend.Scatter:
		return s.Scatter(call.Dst, call.Src, call.Root)
	case backend.ReduceScatter:
		return s.ReduceScatter(call.Dst, call.Src, call.Reduction)
	case backend.AllToAll:
		return s.AllToAll(call.Dst, call.Src)
	case backend.AllGatherV:
		return s.AllGatherV(call.Dst, call.Src, call.DstCounts)
	case backend.GatherV:
		return s.GatherV(call.Dst, call.Src, call.DstCounts, call.Root)
	case backend.ScatterV:
		return s.ScatterV(call.Dst, call.Src, call.SrcCounts, call.Root)
	case backend.ReduceScatterV:
		return s.ReduceScatterV(call.Dst, call.Src, call.SrcCounts, call.Reduction)
	case backend.AllToAllV:
		return s.AllToAllV(call.Dst, call.Src, call.DstCounts, call.SrcCounts)
	case backend.Copy:
		return s.Copy(call.Dst, call.Src)
	case backend.Barrier:
		return s.Barrier()
	}
	return s.Batch(call.Transfers...)
}
