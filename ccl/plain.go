package ccl

// Most calls are plain: an AllReduce, AllGather, ReduceScatter or Broadcast on
// valid buffers of one kind of memory. Telling that takes a fraction of the time
// of a task's checks, which must be able to say what is wrong.

import "github.com/gorun-hpc/gorun/plugins/backend"

// plainShare returns the bytes of one rank's share, if the call is plain. A Broadcast's src is not read.
func (c *Comm) plainShare(kind backend.Kind, dst, src *Buffer, r Reduction, root int) (share int, plain bool) {
	switch kind {
	case backend.AllReduce:
		return dst.size, r >= Sum && r <= Avg && dst.holds(src, 1, 0)
	case backend.AllGather:
		return src.size, dst.holds(src, c.Size(), c.Rank())
	case backend.ReduceScatter:
		return dst.size, r >= Sum && r <= Avg && src.holds(dst, c.Size(), c.Rank())
	case backend.Broadcast:
		return dst.size, dst.valid() && uint(root) < uint(c.Size())
	}
	return 0, false
}

// valid reports whether usable would return nil.
func (b *Buffer) valid() bool {
	return b.typ != 0 && (b.block == nil || b.block.err == nil && !b.block.freed.Load())
}

// holds reports whether b has room for exactly n of part, which lies outside b or is its share at index.
func (b *Buffer) holds(part *Buffer, n, index int) bool {
	whole, start := b.start(), part.start()
	return b.valid() && part.valid() && b.typ == part.typ && b.device == part.device && b.size == n*part.size &&
		(start == whole+uint64(index*part.size) || start >= whole+uint64(b.size) || whole >= start+uint64(part.size))
}

// planPlain fills in the task of a plain call that the job's backend runs as it is on device memory, or else changes nothing.
func (t *task) planPlain(dst, src *Buffer, r Reduction, root int) bool {
	c, op := t.comm, &t.op
	w := c.world
	if !dst.device || !w.chosen.DeviceMemory {
		return false
	}
	share, plain := c.plainShare(op.Kind, dst, src, r, root)
	if !plain || share == 0 || !w.chosen.Supports(op.Kind, dst.typ, r) || dst.foreignTo(w) || src != nil && src.foreignTo(w) {
		return false
	}
	op.Type, op.Count, t.engine = dst.typ, dst.elements(share), w.chosen
	t.useDevice(&op.Dst, dst)
	if src != nil {
		t.useDevice(&op.Src, src)
	}
	t.communicate(op, t.channel())
	return true
}

func (b *Buffer) foreignTo(w *world) bool { return b.block != nil && b.block.world != w }
