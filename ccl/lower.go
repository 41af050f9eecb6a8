package ccl

import (
	"slices"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// lower turns the checked op into steps.
func (t *task) lower() error {
	if t.engine == nil {
		dst, src := t.op.Dst.Host, t.op.Src.Host
		t.onHost(func() { copy(dst, src) })
		return nil
	}
	if !t.copiesSource && (!t.engine.inPlugin || !t.usesHost) {
		return t.lowerOp(&t.op)
	}
	op := t.op
	var copyBack []step
	var err error
	if t.copiesSource {
		if op.Src, err = t.borrow(op.Src.Size, t.usesDevice); err != nil {
			return err
		}
		t.copy(op.Src, t.op.Src)
	}
	if t.engine.inPlugin {
		if copyBack, err = t.stage(&op); err != nil {
			return err
		}
	}
	err = t.lowerOp(&op)
	t.steps = append(t.steps, copyBack...)
	return err
}

// stage moves op's private memory, which a plugin cannot see, to the shared
// heap. It adds the steps that copy in, and returns those that copy back.
func (t *task) stage(op *backend.Op) (copyBack []step, err error) {
	move := func(b *backend.Buffer, read, written bool, shared *backend.Buffer) {
		if b.Space != backend.PrivateMemory || err != nil {
			return
		}
		private := b.Host
		if shared != nil {
			*b = *shared
		} else if *b, err = t.borrow(b.Size, false); err != nil {
			return
		}
		staged := b.Host
		if read && len(private) > 0 {
			t.onHost(func() { copy(staged, private) })
		}
		if written && len(private) > 0 {
			copyBack = append(copyBack, step{host: func() error { copy(private, staged); return nil }})
		}
	}
	op.Transfers = slices.Clone(op.Transfers)
	for i := range op.Transfers {
		move(&op.Transfers[i].Buffer, op.Transfers[i].Send, !op.Transfers[i].Send, nil)
	}
	source := op.Kind == backend.Broadcast && op.Root == t.comm.Rank()
	dstStart, srcStart := start(&op.Dst), start(&op.Src)
	switch {
	case op.Dst.Space != backend.PrivateMemory || !overlap(&op.Dst, &op.Src):
		move(&op.Src, true, false, nil)
		move(&op.Dst, source, !source, nil)
	case op.Dst.Size >= op.Src.Size:
		move(&op.Dst, false, true, nil)
		if err == nil {
			move(&op.Src, true, false, new(op.Dst.Slice(int(srcStart-dstStart), op.Src.Size)))
		}
	default:
		move(&op.Src, true, false, nil)
		if err == nil {
			move(&op.Dst, false, true, new(op.Src.Slice(int(dstStart-srcStart), op.Dst.Size)))
		}
	}
	return copyBack, err
}

// lowerOp adds the steps for op, whose buffers the engine can reach.
func (t *task) lowerOp(op *backend.Op) error {
	switch {
	case op.Kind == backend.Copy:
		t.copy(op.Dst, op.Src)
	case op.Kind == backend.Batch:
		return t.lowerBatch(op, t.channel())
	case t.onDevice() && movesNothing(op):
	case t.engine == t.comm.world.host && !t.engine.inPlugin, t.engine.Supports(op.Kind, op.Type, op.Reduction):
		t.communicate(op, t.channel())
	case op.Kind.Reduces():
		return t.reduceByFallback(op)
	default:
		return t.moveByTransfers(op)
	}
	return nil
}

// movesNothing reports whether every rank can tell that a collective is empty.
func movesNothing(op *backend.Op) bool {
	return op.Kind != backend.Barrier && op.Kind != backend.AllToAllV && op.Count == 0 && sum(op.Counts) == 0
}

// lowerBatch turns transfers with this rank itself into copies, and leaves out empty ones on a device.
func (t *task) lowerBatch(op *backend.Op, ch *channel) error {
	self, skipEmpty := t.comm.Rank(), t.onDevice()
	leftOut := func(x backend.Transfer) bool { return x.Peer == self || skipEmpty && x.Buffer.Size == 0 }
	if slices.ContainsFunc(op.Transfers, leftOut) {
		var sends, receives []backend.Transfer
		for _, x := range op.Transfers {
			if x.Peer == self && x.Send {
				sends = append(sends, x)
			} else if x.Peer == self {
				receives = append(receives, x)
			}
		}
		fits := func(a, b backend.Transfer) bool { return a.Type == b.Type && a.Buffer.Size == b.Buffer.Size }
		if !slices.EqualFunc(sends, receives, fits) {
			return invalidf("a send to this rank itself needs a receive of the same type and length in the same Batch")
		}
		for i := range sends {
			t.copy(receives[i].Buffer, sends[i].Buffer)
		}
		op = &backend.Op{Kind: backend.Batch, Transfers: slices.DeleteFunc(slices.Clone(op.Transfers), leftOut)}
	}
	if len(op.Transfers) > 0 {
		t.communicate(op, ch)
	}
	return nil
}

func (t *task) channel() *channel {
	if t.engine == t.comm.world.host {
		return t.comm.hostChannel
	}
	return t.comm.vendorChannel
}

func (t *task) communicate(op *backend.Op, ch *channel) {
	op.Comm = ch.handle
	t.steps = append(t.steps, step{op: op, channel: ch})
}

func (t *task) copy(dst, src backend.Buffer) {
	onHost := dst.Space != backend.DeviceMemory && src.Space != backend.DeviceMemory
	switch {
	case dst.Size == 0 || start(&dst) == start(&src) && overlap(&dst, &src):
	case onHost && (!t.onDevice() || dst.Space == backend.PrivateMemory || src.Space == backend.PrivateMemory):
		t.onHost(func() { copy(dst.Host, src.Host) })
	default:
		op := &backend.Op{Kind: backend.Copy, Type: Uint8, Count: dst.Size, Dst: dst, Src: src}
		t.steps = append(t.steps, step{op: op})
	}
}

func (t *task) onHost(run func()) {
	t.steps = append(t.steps, step{host: func() error { run(); return nil }})
}
