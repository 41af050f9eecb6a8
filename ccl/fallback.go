package ccl

import (
	"cmp"
	"slices"

	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// shares cuts whole into each rank's share. An unused buffer gives empty ones.
func (t *task) shares(op *backend.Op, whole backend.Buffer, counts []int) []backend.Buffer {
	shares, offset := make([]backend.Buffer, t.comm.Size()), 0
	for rank := 0; rank < len(shares) && whole.Size > 0; rank++ {
		size := op.Count * op.Type.Size()
		if counts != nil {
			size = counts[rank] * op.Type.Size()
		}
		shares[rank] = whole.Slice(offset, size)
		offset += size
	}
	return shares
}

// moveByTransfers builds a collective that does not reduce from one batch, in
// which each byte goes straight from its source to each destination.
func (t *task) moveByTransfers(op *backend.Op) error {
	self, size, s := t.comm.Rank(), t.comm.Size(), op.Kind.Shape()
	from, to := slices.Repeat([]backend.Buffer{op.Dst}, size), slices.Repeat([]backend.Buffer{op.Src}, size)
	if s.DstAll {
		from = t.shares(op, op.Dst, op.Counts)
	}
	switch {
	case op.Kind == backend.AllToAllV:
		to = t.shares(op, op.Src, op.SrcCounts)
	case s.SrcAll:
		to = t.shares(op, op.Src, op.Counts)
	case op.Kind == backend.Broadcast:
		to = from
	}
	flows := func(sender, receiver int) bool {
		return !s.Rooted || s.DstAtRoot && receiver == op.Root || !s.DstAtRoot && sender == op.Root
	}
	batch := &backend.Op{Kind: backend.Batch}
	// Rank r sends to r+1 as that receives from r, and so on: no rank is everybody's first peer.
	for distance := 1; distance < size; distance++ {
		if peer := (self + distance) % size; flows(self, peer) && to[peer].Size > 0 {
			batch.Transfers = append(batch.Transfers,
				backend.Transfer{Send: true, Peer: peer, Buffer: to[peer], Type: op.Type})
		}
		if peer := (self + size - distance) % size; flows(peer, self) && from[peer].Size > 0 {
			batch.Transfers = append(batch.Transfers, backend.Transfer{Peer: peer, Buffer: from[peer], Type: op.Type})
		}
	}
	if flows(self, self) {
		t.copy(from[self], to[self])
	}
	return t.lowerBatch(batch, cmp.Or(t.comm.fallbackChannel, t.channel()))
}

// reduceByFallback builds a reduction from the best that the backend has: its
// allreduce, its sum, or at worst only its transfers.
func (t *task) reduceByFallback(op *backend.Op) error {
	native := func(r Reduction) bool {
		return t.engine.Supports(op.Kind, op.Type, r) || t.engine.Supports(backend.AllReduce, op.Type, r)
	}
	switch {
	case native(op.Reduction):
		return t.reduceByAllReduce(op)
	case op.Reduction == Avg && native(Sum) && op.Type == Float16:
		return t.averageInFloat32(op)
	case op.Reduction == Avg && native(Sum):
		summed := *op
		summed.Reduction = Sum
		if err := t.lowerOp(&summed); err != nil {
			return err
		}
		return t.combineOnHost(op, op.Dst)
	}
	return t.reduceByGathering(op)
}

// averageInFloat32 serves Float16, whose sum may overflow although the average does not.
func (t *task) averageInFloat32(op *backend.Op) (err error) {
	wide := *op
	wide.Type, wide.Reduction = Float32, Sum
	if wide.Src, err = t.borrow(2*op.Src.Size, t.usesDevice); err != nil {
		return err
	}
	if wide.Dst, err = t.borrow(2*op.Dst.Size, t.usesDevice); err != nil {
		return err
	}
	if err := t.runOnHost(reduce.Partial(op.Type, Sum), wide.Src, op.Src, op.Src.Size); err != nil {
		return err
	}
	if err := t.lowerOp(&wide); err != nil {
		return err
	}
	return t.runOnHost(reduce.Final(op.Type, Avg, t.comm.Size()), op.Dst, wide.Dst, wide.Dst.Size)
}

func (t *task) reduceByAllReduce(op *backend.Op) error {
	whole, err := t.borrow(op.Src.Size, t.usesDevice)
	if err != nil {
		return err
	}
	all := &backend.Op{Kind: backend.AllReduce, Type: op.Type, Reduction: op.Reduction, Dst: whole, Src: op.Src,
		Count: whole.Size / op.Type.Size()}
	if err := t.lowerOp(all); err != nil {
		return err
	}
	if op.Kind.Shape().SrcAll {
		whole = t.shares(op, whole, op.Counts)[t.comm.Rank()]
	}
	t.copy(op.Dst, whole)
	return nil
}

// reduceByGathering collects every rank's part of this rank's result, and combines them on the host.
func (t *task) reduceByGathering(op *backend.Op) error {
	parts, err := t.borrow(op.Dst.Size*t.comm.Size(), t.usesDevice)
	if err != nil {
		return err
	}
	gather := &backend.Op{Type: op.Type, Root: op.Root, Dst: parts, Src: op.Src, Count: op.Count}
	switch op.Kind {
	case backend.AllReduce:
		gather.Kind = backend.AllGather
	case backend.Reduce:
		gather.Kind = backend.Gather
	case backend.ReduceScatter:
		gather.Kind = backend.AllToAll
	default:
		gather.Kind, gather.SrcCounts = backend.AllToAllV, op.Counts
		gather.Counts = slices.Repeat([]int{op.Counts[t.comm.Rank()]}, t.comm.Size())
	}
	if err := t.lowerOp(gather); err != nil {
		return err
	}
	return t.combineOnHost(op, parts)
}

// combineOnHost reduces parts, pieces of op.Dst's size, into op.Dst. Avg divides by the number of ranks.
func (t *task) combineOnHost(op *backend.Op, parts backend.Buffer) error {
	return t.runOnHost(reduce.Whole(op.Type, op.Reduction, t.comm.Size()), op.Dst, parts, op.Dst.Size)
}

// runOnHost runs kernel from parts, pieces of partSize, into dst.
func (t *task) runOnHost(kernel reduce.Kernel, dst, parts backend.Buffer, partSize int) (err error) {
	if dst.Size == 0 {
		return nil
	}
	onHost, result := parts, dst
	if t.usesDevice {
		if onHost, err = t.borrow(parts.Size, false); err != nil {
			return err
		}
		t.copy(onHost, parts)
		if dst.Size == partSize { // a kernel works in place only within one type
			result = onHost.Slice(0, dst.Size)
		} else if result, err = t.borrow(dst.Size, false); err != nil {
			return err
		}
	}
	t.onHost(func() { kernel.Run([][]byte{result.Host}, slices.Collect(slices.Chunk(onHost.Host, partSize))) })
	t.copy(dst, result)
	return nil
}
