package ccl

import (
	"cmp"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// collective returns the task for a collective, with its err set if the arguments are bad.
func (c *Comm) collective(kind backend.Kind, dst, src *Buffer, r Reduction, root int, counts, srcCounts []int) *task {
	t := c.newTask(kind)
	op, s := &t.op, kind.Shape()
	op.Reduction, op.Root = r, root
	if s.Uneven {
		t.counts = append(append(t.counts, counts...), srcCounts...)
		op.Counts = t.counts[:len(counts):len(counts)]
		if op.Kind == backend.AllToAllV {
			op.SrcCounts = t.counts[len(counts):]
		}
	}
	if s.DstAtRoot && op.Root != c.Rank() {
		dst = nil
	}
	if s.SrcAtRoot && op.Root != c.Rank() {
		src = nil
	}
	if t.err = t.checkCollective(s, dst, src); t.err == nil {
		t.err = t.lower()
	}
	return t
}

// checkCollective fills in the op. A nil buffer is one that this rank does not use.
func (t *task) checkCollective(s backend.Shape, dst, src *Buffer) error {
	op, size := &t.op, t.comm.Size()
	if op.Root < 0 || op.Root >= size {
		return invalidf("root %d is not one of the %d ranks", op.Root, size)
	}
	if op.Kind.Reduces() && (op.Reduction < Sum || op.Reduction > Avg) {
		return invalidf("unknown reduction %d: use Sum, Prod, Min, Max or Avg", uint8(op.Reduction))
	}
	if err := t.usePair(dst, src); err != nil {
		return err
	}
	if err := t.chooseEngine(); err != nil {
		return err
	}
	dstWant, srcWant, own, err := t.expectedSizes(s, src != nil)
	switch {
	case err != nil:
		return err
	case dst != nil && dst.size != dstWant:
		return invalidf("dst has %d elements, and must have %d with %d ranks", dst.Len(), dstWant/op.Type.Size(), size)
	case src != nil && src.size != srcWant:
		return invalidf("src has %d elements, and must have %d with %d ranks", src.Len(), srcWant/op.Type.Size(), size)
	case !overlap(&op.Dst, &op.Src):
		return nil
	case s.DstAll && s.SrcAll:
		if start(&op.Dst) == start(&op.Src) && dstWant == srcWant {
			t.copiesSource = true
			return nil
		}
	case s.DstAll && start(&op.Src) == start(&op.Dst)+uint64(own),
		s.SrcAll && start(&op.Dst) == start(&op.Src)+uint64(own),
		!s.DstAll && !s.SrcAll && start(&op.Dst) == start(&op.Src):
		return nil
	}
	return invalidf("dst and src overlap, but not in the in-place position: use separate buffers")
}

// expectedSizes returns, in bytes, what dst and src must hold and where this rank's share starts.
func (t *task) expectedSizes(s backend.Shape, hasSrc bool) (dst, src, own int, err error) {
	op, rank, size, width := &t.op, t.comm.Rank(), t.comm.Size(), t.op.Type.Size()
	var share, all int
	switch {
	case op.Kind == backend.AllToAllV:
		if dst, err = totalBytes("dstCounts", op.Counts, size, width); err == nil {
			src, err = totalBytes("srcCounts", op.SrcCounts, size, width)
		}
		if err == nil && op.Counts[rank] != op.SrcCounts[rank] {
			err = invalidf("this rank sends itself %d elements, and expects %d", op.SrcCounts[rank], op.Counts[rank])
		}
		return dst, src, 0, err
	case s.Uneven:
		if all, err = totalBytes("counts", op.Counts, size, width); err != nil {
			return 0, 0, 0, err
		}
		share, own = op.Counts[rank]*width, sum(op.Counts[:rank])*width
	default:
		switch share = op.Dst.Size; {
		case op.Kind == backend.AllToAll:
			if op.Src.Size%(size*width) != 0 {
				return 0, 0, 0, invalidf("%d elements do not divide among %d ranks: use AllToAllV", op.Src.Size/width,
					size)
			}
			share = op.Src.Size / size
		case hasSrc && !s.SrcAll:
			share = op.Src.Size
		}
		op.Count, all, own = share/width, share*size, share*rank
	}
	dst, src = share, share
	if s.DstAll {
		dst = all
	}
	if s.SrcAll {
		src = all
	}
	return dst, src, own, nil
}

func totalBytes(name string, counts []int, ranks, width int) (int, error) {
	if len(counts) != ranks {
		return 0, invalidf("%s has %d entries, and must have one for each of the %d ranks", name, len(counts), ranks)
	}
	total := 0
	for rank, n := range counts {
		if n < 0 || n > (maxBytes-total)/width {
			return 0, invalidf("%s[%d] is %d, which no buffer can hold", name, rank, n)
		}
		total += n * width
	}
	return total, nil
}

func sum(counts []int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

// usePair sets the op's type and buffers.
func (t *task) usePair(dst, src *Buffer) error {
	if dst != nil {
		if err := t.use(&t.op.Dst, dst); err != nil {
			return invalidf("dst: %w", err)
		}
		t.op.Type = dst.typ
	}
	if src != nil {
		if err := t.use(&t.op.Src, src); err != nil {
			return invalidf("src: %w", err)
		}
		if dst != nil && dst.typ != src.typ {
			return invalidf("dst holds %v and src %v: give both one type", dst.typ, src.typ)
		}
		t.op.Type = src.typ
	}
	return nil
}

// use describes b to the backend in raw, and notes that the task uses it.
func (t *task) use(raw *backend.Buffer, b *Buffer) error {
	if err := b.usable(); err != nil {
		return err
	}
	w := t.comm.world
	switch {
	case b.device && b.block != nil && b.block.world != w:
		return invalidf("the device memory is from another Init")
	case b.device:
		raw.Space, raw.Addr, raw.Size, raw.Caller = backend.DeviceMemory, b.addr, b.size, b.block == nil
		t.usesDevice, t.usesCallersMemory = true, t.usesCallersMemory || raw.Caller
	case b.size > 0:
		w.describeHost(raw, b)
		t.usesHost = true
	}
	if b.block != nil {
		t.blocks = append(t.blocks, b.block)
	}
	return nil
}

func (w *world) describeHost(raw *backend.Buffer, b *Buffer) {
	raw.Host, raw.Size, raw.Space = b.bytes(), b.size, backend.PrivateMemory
	if addr, shared := w.member.Heap.Find(raw.Host); shared && b.size > 0 {
		raw.Space, raw.Addr = backend.SharedMemory, addr
	}
}

// chooseEngine picks the backend by where the buffers are.
func (t *task) chooseEngine() error {
	w := t.comm.world
	switch {
	case t.usesDevice && !w.chosen.DeviceMemory:
		return refusedf("backend %s takes no device memory: choose another with --backend, or see gorun doctor",
			w.chosen.Name)
	case t.usesDevice && t.usesHost && t.op.Kind != backend.Copy:
		return invalidf("one buffer is on the host and another on a device: Copy one of them first")
	case t.usesDevice, w.chosen.HostMemory && t.op.Kind != backend.Copy:
		t.engine = w.chosen
	case t.op.Kind != backend.Copy:
		t.engine = w.host
	}
	return nil
}

func (c *Comm) barrier() *task {
	t := c.newTask(backend.Barrier)
	t.engine = c.world.host
	if c.world.chosen.Supports(backend.Barrier, 0, 0) {
		t.engine = c.world.chosen
	}
	t.err = t.lower()
	return t
}

func (c *Comm) copying(dst, src *Buffer) *task {
	t := c.newTask(backend.Copy)
	switch t.err = cmp.Or(t.usePair(dst, src), t.chooseEngine()); {
	case t.err != nil:
	case dst.size != src.size:
		t.err = invalidf("dst has %d elements and src %d: take a Range of the longer", dst.Len(), src.Len())
	case t.usesDevice && overlap(&t.op.Dst, &t.op.Src) && dst.addr != src.addr:
		t.err = invalidf("dst and src overlap on the device: copy through a third buffer")
	default:
		t.err = t.lower()
	}
	return t
}

func (c *Comm) batch(transfers []Transfer) *task {
	t := c.newTask(backend.Batch)
	if len(transfers) == 1 {
		t.name = transferName(transfers[0].send)
	}
	if t.err = t.checkTransfers(transfers); t.err == nil {
		t.err = t.lower()
	}
	return t
}

func transferName(send bool) string {
	if send {
		return "send"
	}
	return "recv"
}

func (t *task) checkTransfers(transfers []Transfer) error {
	for i := range transfers {
		given := &transfers[i]
		if given.peer < 0 || given.peer >= t.comm.Size() {
			return invalidf("peer %d is not one of the %d ranks", given.peer, t.comm.Size())
		}
		t.transfers = append(t.transfers, backend.Transfer{Send: given.send, Peer: given.peer, Type: given.buffer.typ})
		if err := t.use(&t.transfers[i].Buffer, &given.buffer); err != nil {
			return err
		}
	}
	t.op.Transfers = t.transfers
	if len(transfers) > 1 && writesOverlap(t.extents()) {
		return invalidf("a receive overlaps another buffer of the batch: give it memory of its own")
	}
	return t.chooseEngine()
}
