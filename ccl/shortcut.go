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
	// allowed is false if host calls go to a plugin or another backend, or would leave a gap in a trace.
	allowed  bool
	op       backend.Op
	transfer [1]backend.Transfer
}

// tryCollective performs a collective unless it declines. What the kind does not use is zero.
func (c *Comm) tryCollective(ctx context.Context, kind backend.Kind, dst, src *Buffer, r Reduction, root int) (bool, error) {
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
	if !fits || !c.enterShortcut() {
		return false, nil
	}
	op := &c.shortcut.op
	op.Kind, op.Type, op.Reduction, op.Root, op.Count = kind, dst.typ, r, root, elements(dst.typ, share)
	c.world.describeHost(&op.Dst, dst)
	c.world.describeHost(&op.Src, src)
	err := c.runShortcut(ctx, nil, dst, src)
	op.Dst.Host, op.Src.Host = nil, nil
	c.release()
	return true, err
}

// tryTransfer performs one send or receive unless it declines.
func (c *Comm) tryTransfer(ctx context.Context, x *Buffer, peer int, send bool) (bool, error) {
	if !x.onHost() || uint(peer) >= uint(c.Size()) || peer == c.Rank() || !c.enterShortcut() {
		return false, nil
	}
	op, transfer := &c.shortcut.op, &c.shortcut.transfer[0]
	op.Kind, op.Transfers = backend.Batch, c.shortcut.transfer[:]
	transfer.Send, transfer.Peer, transfer.Type = send, peer, x.typ
	c.world.describeHost(&transfer.Buffer, x)
	err := c.runShortcut(ctx, transfer, x, x)
	op.Transfers, transfer.Buffer.Host = nil, nil
	c.release()
	return true, err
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
// If so, the caller has acquired the communicator, and holds world.mu until runShortcut.
func (c *Comm) enterShortcut() bool {
	w := c.world
	if !c.shortcut.allowed {
		return false
	}
	w.mu.Lock()
	if !c.closed && !w.closed && w.policyIsIdle() && c.users.CompareAndSwap(1, 2) {
		return true
	}
	w.mu.Unlock()
	return false
}

// runShortcut performs the shortcut's op. transfer is nil for a collective.
func (c *Comm) runShortcut(ctx context.Context, transfer *backend.Transfer, dst, src *Buffer) error {
	w, op := c.world, &c.shortcut.op
	var record oplog.Record
	c.issue(&record, op, transfer, policyRecordStream)
	c.hostChannel.number(op)
	ticket := w.member.Board.Begin(&record)
	w.mu.Unlock()

	var err error
	if op.Comm, op.Cancel = c.hostChannel.handle, ctx.Done(); op.Cancel != nil {
		err = context.Cause(ctx)
	}
	if err == nil {
		err = w.host.session.Submit(op)
	}
	if err != nil {
		err = c.failBlocking(ctx, callName(op.Kind, transfer != nil && transfer.Send), err)
		dst.block.taint()
		src.block.taint()
	}
	w.member.Board.End(ticket)
	return err
}

// policyIsIdle reports whether addPolicyDependencies would find nothing to wait for. The caller holds world.mu.
func (w *world) policyIsIdle() bool {
	for _, s := range w.policyStreams {
		if !s.tail.reached(done) {
			return false
		}
	}
	for _, earlier := range w.hazards {
		if !earlier.reached(done) {
			return false
		}
	}
	return w.compute.tail.reached(done)
}
