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
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// direct is a communicator's direct call. There is one at a time.
type direct struct {
	// busy is 1 during the call. It stands in for a count in Comm.users, which would take two locked instructions.
	busy     atomic.Uint64
	op       backend.Op
	transfer [1]backend.Transfer
}

// directCollective performs a collective, unless it declines. For Broadcast, src is the zero Buffer.
func (c *Comm) directCollective(ctx context.Context, kind backend.Kind, dst, src *Buffer, r Reduction, root int) (taken bool, err error) {
	share, w, size := dst.size, c.world, c.Size()
	var fits bool
	switch kind {
	case backend.AllReduce:
		fits = dst.holds(src, 1, 0)
	case backend.AllGather:
		share, fits = src.size, dst.holds(src, size, c.Rank())
	case backend.ReduceScatter:
		fits = src.holds(dst, size, c.Rank())
	case backend.Broadcast:
		fits = dst.onHost() && uint(root) < uint(size)
	}
	if !fits || kind.Reduces() && (r < Sum || r > Avg) {
		return false, nil
	}
	var record board.Record // a literal would be built aside and copied
	record.Peer, record.Kind, record.Type, record.Reduction, record.Count = -1, kind, dst.typ, r, int64(dst.elements(share))
	if kind == backend.Broadcast {
		record.Peer = int32(c.group.Members[root])
	}
	ticket, seq, admitted := c.admitDirect(&record, &c.issued.collectives, &c.hostChannel.collectives)
	if !admitted {
		return false, nil
	}
	op := &c.direct.op
	op.Kind, op.Seq, op.Type, op.Reduction, op.Root, op.Count = kind, seq, dst.typ, r, root, int(record.Count)
	w.describeHost(&op.Dst, dst)
	w.describeHost(&op.Src, src)
	if err = c.submitDirect(ctx); err != nil {
		err = c.failDirect(ctx, kind.String(), err, dst, src)
	}
	op.Dst.Host, op.Src.Host = nil, nil
	c.endDirect(ticket)
	return true, err
}

// directTransfer performs one send or receive, unless it declines.
func (c *Comm) directTransfer(ctx context.Context, x *Buffer, peer int, send bool) (taken bool, err error) {
	if !x.onHost() || uint(peer) >= uint(c.Size()) || peer == c.Rank() {
		return false, nil
	}
	name, issued, numbered := "send", &c.issued.sent[peer], &c.hostChannel.sent[peer]
	if !send {
		name, issued, numbered = "recv", &c.issued.received[peer], &c.hostChannel.received[peer]
	}
	var record board.Record
	record.Peer, record.Kind, record.Type, record.Send, record.Count = int32(c.group.Members[peer]), backend.Batch, x.typ, send, int64(x.elements(x.size))
	ticket, seq, admitted := c.admitDirect(&record, issued, numbered)
	if !admitted {
		return false, nil
	}
	op, t := &c.direct.op, &c.direct.transfer[0]
	op.Kind, op.Transfers = backend.Batch, c.direct.transfer[:]
	t.Send, t.Peer, t.Type, t.Seq = send, peer, x.typ, seq
	c.world.describeHost(&t.Buffer, x)
	if err = c.submitDirect(ctx); err != nil {
		err = c.failDirect(ctx, name, err, x)
	}
	op.Transfers, t.Buffer.Host = nil, nil
	c.endDirect(ticket)
	return true, err
}

// onHost reports whether b is host memory that can be used.
func (b *Buffer) onHost() bool {
	return !b.device && b.typ != 0 && (b.block == nil || b.block.err == nil && !b.block.freed.Load())
}

// holds reports whether b has room for exactly n of part, which lies outside b or is its share at index.
func (b *Buffer) holds(part *Buffer, n, index int) bool {
	whole, start := uintptr(b.host), uintptr(part.host)
	return b.onHost() && part.onHost() && b.typ == part.typ && b.size == n*part.size &&
		(start == whole+uintptr(index*part.size) || start >= whole+uintptr(b.size) || whole >= start+uintptr(part.size))
}

// elements converts bytes to elements without dividing.
func (b *Buffer) elements(size int) int { return size >> bits.TrailingZeros(uint(b.typ.Size())) }

func (w *world) describeHost(raw *backend.Buffer, b *Buffer) {
	raw.Host, raw.Size, raw.Space = unsafe.Slice((*byte)(b.host), b.size), b.size, backend.PrivateMemory
	if addr, shared := w.member.Heap.Find(raw.Host); shared && b.size > 0 {
		raw.Space, raw.Addr = backend.SharedMemory, addr
	}
}

// admitDirect gives a call its place in the order of issue, on the board and on shm, and lends it c.direct.
func (c *Comm) admitDirect(record *board.Record, issued, numbered *uint64) (ticket, seq uint64, admitted bool) {
	w := c.world
	if w.host.inPlugin || w.chosen != w.host && w.chosen.HostMemory || w.member.Trace {
		return 0, 0, false
	}
	w.mu.Lock()
	if admitted = !c.closed && !w.closed && !c.inDirectCall() && w.policyIsIdle(); admitted {
		release.Store(&c.direct.busy, 1)
		record.Comm, record.Stream, record.Seq, seq = c.group.ID, policyRecordStream, *issued, *numbered
		*issued++
		*numbered++
		ticket = w.member.Board.Begin(record)
	}
	w.mu.Unlock()
	return ticket, seq, admitted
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

func (c *Comm) submitDirect(ctx context.Context) error {
	op := &c.direct.op
	if op.Comm, op.Cancel = c.hostChannel.handle, ctx.Done(); op.Cancel != nil && ctx.Err() != nil {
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
