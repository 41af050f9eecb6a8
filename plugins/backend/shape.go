package backend

// Shape says how a kind of collective uses its buffers.
type Shape struct {
	// DstAll and SrcAll say that the buffer holds a share for each rank, not one.
	DstAll, SrcAll bool
	// DstAtRoot and SrcAtRoot say that only the root uses the buffer.
	DstAtRoot, SrcAtRoot bool
	// Rooted says that the kind uses Op.Root, and Uneven that it uses Op.Counts.
	Rooted, Uneven bool
}

var shapes = [256]Shape{
	Reduce:         {DstAtRoot: true, Rooted: true},
	Broadcast:      {Rooted: true},
	AllGather:      {DstAll: true},
	Gather:         {DstAll: true, DstAtRoot: true, Rooted: true},
	Scatter:        {SrcAll: true, SrcAtRoot: true, Rooted: true},
	ReduceScatter:  {SrcAll: true},
	AllToAll:       {DstAll: true, SrcAll: true},
	AllGatherV:     {DstAll: true, Uneven: true},
	GatherV:        {DstAll: true, DstAtRoot: true, Rooted: true, Uneven: true},
	ScatterV:       {SrcAll: true, SrcAtRoot: true, Rooted: true, Uneven: true},
	ReduceScatterV: {SrcAll: true, Uneven: true},
	AllToAllV:      {DstAll: true, SrcAll: true, Uneven: true},
}

// Shape returns the kind's shape, which is zero for AllReduce and for kinds that are not collectives.
func (k Kind) Shape() Shape { return shapes[k] }
