// Package shape says how each kind of operation uses its buffers.
package shape

import "github.com/gorun-hpc/gorun/plugins/backend"

// Shape says how a kind of collective uses its buffers.
type Shape struct {
	// DstAll and SrcAll say that the buffer holds a share for each rank, not one.
	DstAll, SrcAll bool
	// DstAtRoot and SrcAtRoot say that only the root uses the buffer.
	DstAtRoot, SrcAtRoot bool
	Rooted, Uneven       bool
}

var shapes = [...]Shape{
	backend.AllReduce:      {},
	backend.Reduce:         {DstAtRoot: true, Rooted: true},
	backend.Broadcast:      {Rooted: true},
	backend.AllGather:      {DstAll: true},
	backend.Gather:         {DstAll: true, DstAtRoot: true, Rooted: true},
	backend.Scatter:        {SrcAll: true, SrcAtRoot: true, Rooted: true},
	backend.ReduceScatter:  {SrcAll: true},
	backend.AllToAll:       {DstAll: true, SrcAll: true},
	backend.AllGatherV:     {DstAll: true, Uneven: true},
	backend.GatherV:        {DstAll: true, DstAtRoot: true, Rooted: true, Uneven: true},
	backend.ScatterV:       {SrcAll: true, SrcAtRoot: true, Rooted: true, Uneven: true},
	backend.ReduceScatterV: {SrcAll: true, Uneven: true},
	backend.AllToAllV:      {DstAll: true, SrcAll: true, Uneven: true},
	backend.Copy:           {},
}

// Of returns the shape of a kind from AllReduce to Copy.
func Of(kind backend.Kind) *Shape { return &shapes[kind] }
