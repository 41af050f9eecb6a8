package ccl

// A small blocking call on host memory takes less time than building a task
// for it. So the commonest calls first try to go straight to shm. Whatever is
// unusual, wrong, or has to wait for a stream is declined, and becomes a task.

import (
	"context"
	"math/bits"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/board"
	"github.com/gorun-hpc/gorun/internal/release"
	"github.com/gorun-hpc/gorun/internal/shortcut"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// direct is a communicator's direct call. There is one at a time.
type direct struct {
	// busy is 1 during the call. It stands in for a count in Comm.users, which would take two locked instructions.
	busy atomic.Uint64
	// lane is nil if the world makes no direct calls.
	lane     shortcut.Lane
	op       backend.Op
	transfer [1]backend.Transfer
}

// openLane allows direct calls, unless they would go to another backend or leave a gap in a trace.
func (c *Comm) openLane() {
	w := c.world
	if opener, inRank := w.host.session.(shortcut.Opener); inRank && (w.chosen == w.host || !w.chosen.HostMemory) && !w.member.Trace {
		c.direct.lane = opener.Lane(c.hostChannel.handle)
	}
}

// directCollective performs a collective, unless it declines. What the kind does not use is zero.
func (c *Comm) directCollective(ctx context.Context, kind backend.Kind, dst, src *Buffer, r Reduction, root int) (taken bool, err error) {
	if dst.device {
		return false, nil
	}
	share, plain := c.plainShare(kind, dst, src, r, root)
	if !plain {
		return false, nil
	}
	cancel := ctx.Done()
	live := cancel == nil || ctx.Err() == nil
	if !c.admitDirect() {
		return false, nil
	}
	op, data := &c.direct.op, src
	op.Kind, op.Seq, op.Type, op.Reduction, op.Root, op.Count = kind, c.hostChannel.collectives, dst.typ, r, root, dst.elements(share)
	if op.Cancel = cancel; kind == backend.Broadcast {
		data = dst
	}
	// The peers wait for this, so all that can comes after it.
	announced := live && c.direct.lane.Announce(op, data.bytes())

	var record board.Record // a literal would be built aside and copied
	record.Peer, record.Kind, record.Type, record.Reduction, record.Count = -1, kind, dst.typ, r, int64(op.Count)
	if kind == backend.Broadcast {
		record.Peer = int32(c.group.Members[root])
	}
	ticket := c.beginDirect(&record, &c.issued.collectives, &c.hostChannel.collectives)
	if announced {
		err = c.direct.lane.Collect(op, dst.bytes(), src.bytes())
	} else {
		c.world.describeHost(&op.Dst, dst)
		c.world.describeHost(&op.Src, src)
		err = c.submitDirect(ctx, live)
		op.Dst.Host, op.Src.Host = nil, nil
	}
	if err != nil {
		err = c.failDirect(ctx, kind.String(), err, dst, src)
	}
	c.endDirect(ticket)
	return true, err
}

// directTransfer performs one send or receive, unless it declines.
func (c *Comm) directTransfer(ctx context.Context, x *Buffer, peer int, send bool) (taken bool, err error) {
	if x.device || !x.valid() || uint(peer) >= uint(c.Size()) || peer == c.Rank() {
		return false, nil
	}
	name, issued, numbered := "send", &c.issued.sent[peer], &c.hostChannel.sent[peer]
	if !send {
		name, issued, numbered = "recv", &c.issued.received[peer], &c.hostChannel.received[peer]
	}
	cancel := ctx.Done()
	live := cancel == nil || ctx.Err() == nil
	if !c.admitDirect() {
		return false, nil
	}
	seq := *numbered
	sent := live && send && c.direct.lane.Send(peer, seq, x.typ, x.bytes())

	var record board.Record
	record.Peer, record.Kind, record.Type, record.Send, record.Count = int32(c.group.Members[peer]), backend.Batch, x.typ, send, int64(x.elements(x.size))
	ticket := c.beginDirect(&record, issued, numbered)
	if received := live && !send && c.direct.lane.Receive(peer, seq, x.typ, x.bytes()); !sent && !received {
		op, t := &c.direct.op, &c.direct.transfer[0]
		op.Kind, op.Transfers, op.Cancel = backend.Batch, c.direct.transfer[:], cancel
		t.Send, t.Peer, t.Type, t.Seq = send, peer, x.typ, seq
		c.world.describeHost(&t.Buffer, x)
		if err = c.submitDirect(ctx, live); err != nil {
			err = c.failDirect(ctx, name, err, x)
		}
		op.Transfers, t.Buffer.Host = nil, nil
	}
	c.endDirect(ticket)
	return true, err
}

func (b *Buffer) bytes() []byte { return unsafe.Slice((*byte)(b.host), b.size) }

// elements converts bytes to elements without dividing.
func (b *Buffer) elements(size int) int { return size >> (bits.TrailingZeros(uint(b.typ.Size())) & 3) }

func (w *world) describeHost(raw *backend.Buffer, b *Buffer) {
	raw.Host, raw.Size, raw.Space = b.bytes(), b.size, backend.PrivateMemory
	if addr, shared := w.member.Heap.Find(raw.Host); shared && b.size > 0 {
		raw.Space, raw.Addr = backend.SharedMemory, addr
	}
}

// admitDirect reports whether a direct call can start. If so, the caller has c.direct, and holds world.mu until beginDirect.
func (c *Comm) admitDirect() bool {
	w := c.world
	if c.direct.lane == nil {
		return false
	}
	w.mu.Lock()
	if !c.closed && !w.closed && !c.inDirectCall() && w.policyIsIdle() {
		return true
	}
	w.mu.Unlock()
	return false
}

// beginDirect gives an admitted call its place in the order of issue, on the board and on shm.
func (c *Comm) beginDirect(record *board.Record, issued, numbered *uint64) (ticket uint64) {
	release.Store(&c.direct.busy, 1)
	record.Comm, record.Stream, record.Seq = c.group.ID, policyRecordStream, *issued
	*issued++
	*numbered++
	ticket = c.world.member.Board.Begin(record)
	c.world.mu.Unlock()
	return ticket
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

func (c *Comm) submitDirect(ctx context.Context, live bool) error {
	op := &c.direct.op
	if op.Comm = c.hostChannel.handle; !live {
		return context.Cause(ctx)
	}
	if err := c.Err(); err != nil {
		return err
	}
	return c.world.host.session.Submit(op)
}

func (c *Comm) failDirect(ctx context.Context, name string, err error, buffers ...*Buffer) error {
	err = c.failBlocking(ctx, name, err)
	for _, b := range buffers {
		if b.block != nil {
			b.block.tainted.Store(true)
		}
	}
	return err
}

func (c *Comm) endDirect(ticket uint64) {
	c.world.member.Board.End(ticket)
	release.Store(&c.direct.busy, 0)
}

func (c *Comm) inDirectCall() bool { return c.direct.busy.Load() != 0 }

// holdForDirectCall counts a direct call among the users of a communicator that has just been closed.
func (c *Comm) holdForDirectCall() {
	if !c.inDirectCall() {
		return
	}
	c.users.Add(1)
	go func() {
		for c.inDirectCall() {
			time.Sleep(time.Millisecond)
		}
		c.release()
	}()
}
