package ccl

// A small blocking call on host memory takes less time than building a task for it.
// So the commonest kinds first try to go straight to the host's backend. Whatever is
// unusual, wrong, or has to wait for a stream is declined, and becomes a task.

import (
	"context"

	"github.com/gorun-hpc/gorun/internal/agentapi/oplog"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// shortcut is the room of a communicator's one call that takes no task.
type shortcut struct {
	// Shortcut is nil if host calls go to a plugin or another backend, or would leave a gap in a trace.
	backend.Shortcut
	op       backend.Op
	transfer [1]backend.Transfer
}

// tryCollective performs a collective unless it declines. What the kind does not use is zero.
func (c *Comm) tryCollective(
	ctx context.Context, kind backend.Kind, dst, src *Buffer, r Reduction, root int,
) (taken bool, _ error) {
	share, fits := dst.size, false
	switch reduces := r >= Sum && r <= Avg; kind {
	case backend.AllReduce:
		fits = reduces && dst.holds(src, 1, 0)
	case backend.AllGather:
		share, fits = src.size, dst.holds(src, c.Size(), c.Rank())
	case backend.ReduceScatter:
		fits = reduces && src.holds(dst, c.Size(), c.Rank())
	case backend.Broadcast:
		fits = dst.onHost() && uint(root) < uint(c.Size())
	}
	cancel := ctx.Done()
	if !fits || cancel != nil && ctx.Err() != nil || !c.enterShortcut() {
		return false, nil
	}
	op, data := &c.shortcut.op, src
	op.Kind, op.Type, op.Reduction, op.Root, op.Count = kind, dst.typ, r, root, elements(dst.typ, share)
	op.Seq, op.Cancel = c.hostChannel.take(nil), cancel
	if kind == backend.Broadcast {
		data = dst
	}
	announced := c.shortcut.Announce(op, data.bytes()) // the peers wait for this, so it comes first
	ticket := c.publishShortcut(nil)
	var err error
	if announced {
		err = c.shortcut.Collect(op, dst.bytes(), src.bytes())
	} else {
		c.world.describeHost(&op.Dst, dst)
		c.world.describeHost(&op.Src, src)
		err = c.world.host.session.Submit(op)
		op.Dst.Host, op.Src.Host = nil, nil
	}
	if err != nil {
		err = c.failBlocking(ctx, kind.String(), err)
		dst.block.taint()
		src.block.taint()
	}
	c.leaveShortcut(ticket)
	return true, err
}

// tryTransfer performs one send or receive unless it declines.
func (c *Comm) tryTransfer(ctx context.Context, x *Buffer, peer int, send bool) (bool, error) {
	cancel, fits := ctx.Done(), x.onHost() && uint(peer) < uint(c.Size()) && peer != c.Rank()
	if !fits || cancel != nil && ctx.Err() != nil || !c.enterShortcut() {
		return false, nil
	}
	op, t := &c.shortcut.op, &c.shortcut.transfer[0]
	op.Kind, t.Send, t.Peer, t.Type, t.Buffer.Size = backend.Batch, send, peer, x.typ, x.size
	t.Seq = c.hostChannel.take(t)
	sent := send && c.shortcut.Send(peer, t.Seq, x.typ, x.bytes())
	ticket := c.publishShortcut(t)
	var err error
	if !sent && (send || !c.shortcut.Receive(peer, t.Seq, x.typ, x.bytes())) {
		op.Transfers, op.Cancel = c.shortcut.transfer[:], cancel
		c.world.describeHost(&t.Buffer, x)
		err = c.world.host.session.Submit(op)
		op.Transfers, t.Buffer.Host = nil, nil
	}
	if err != nil {
		err = c.failBlocking(ctx, transferName(send), err)
		x.block.taint()
	}
	c.leaveShortcut(ticket)
	return true, err
}

func (c *Comm) openShortcut() {
	w := c.world
	offer, offered := w.host.session.(backend.Shortcutter)
	if offered && (w.chosen == w.host || !w.chosen.HostMemory) && !w.member.Trace {
		c.shortcut.Shortcut, c.shortcut.op.Comm = offer.Shortcut(c.hostChannel.handle), c.hostChannel.handle
	}
}

// onHost reports whether b is usable host memory.
func (b *Buffer) onHost() bool {
	return !b.device && b.typ != 0 && (b.block == nil || !b.block.freed.Load())
}

// holds reports whether b has room for exactly n of part, which lies outside b or is its share at index.
func (b *Buffer) holds(part *Buffer, n, index int) bool {
	whole, start := int(uintptr(b.host)), int(uintptr(part.host))
	return b.onHost() && part.onHost() && b.typ == part.typ && b.size == n*part.size &&
		(start == whole+index*part.size || start >= whole+b.size || whole >= start+part.size)
}

// enterShortcut reports whether the communicator is idle and the policy has nothing to wait for.
// If so, the caller holds world.mu until publishShortcut.
func (c *Comm) enterShortcut() bool {
	w := c.world
	if c.shortcut.Shortcut == nil {
		return false
	}
	w.mu.Lock()
	if !c.closed && !w.closed && c.users.Load() == 1 && w.policyIsIdle() {
		return true
	}
	w.mu.Unlock()
	return false
}

// publishShortcut gives the call its place in the order of issue. transfer is nil for a collective.
func (c *Comm) publishShortcut(transfer *backend.Transfer) (ticket uint64) {
	var record oplog.Record
	c.users.Add(1)
	c.issue(&record, &c.shortcut.op, transfer, policyRecordStream)
	ticket = c.world.member.Board.Begin(&record)
	c.world.mu.Unlock()
	return ticket
}

func (c *Comm) leaveShortcut(ticket uint64) {
	c.world.member.Board.End(ticket)
	c.release()
}
