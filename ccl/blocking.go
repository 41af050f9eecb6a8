package ccl

import (
	"cmp"
	"context"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// AllReduce combines every rank's src into every rank's dst. dst may be src.
func (c *Comm) AllReduce(ctx context.Context, dst, src Buffer, op Reduction) error {
	if taken, err := c.tryCollective(ctx, backend.AllReduce, &dst, &src, op, 0); taken {
		return err
	}
	return c.run(ctx, c.collective(backend.AllReduce, &dst, &src, op, 0, nil, nil))
}

// Reduce combines every rank's src into root's dst, which may be src. Other ranks' dst is ignored.
func (c *Comm) Reduce(ctx context.Context, dst, src Buffer, op Reduction, root int) error {
	return c.run(ctx, c.collective(backend.Reduce, &dst, &src, op, root, nil, nil))
}

// Broadcast copies root's x to every other rank's.
func (c *Comm) Broadcast(ctx context.Context, x Buffer, root int) error {
	if taken, err := c.tryCollective(ctx, backend.Broadcast, &x, &Buffer{}, 0, root); taken {
		return err
	}
	return c.run(ctx, c.collective(backend.Broadcast, &x, nil, 0, root, nil, nil))
}

// AllGather lays every rank's src end to end in dst. src may be this rank's share of dst.
func (c *Comm) AllGather(ctx context.Context, dst, src Buffer) error {
	if taken, err := c.tryCollective(ctx, backend.AllGather, &dst, &src, 0, 0); taken {
		return err
	}
	return c.run(ctx, c.collective(backend.AllGather, &dst, &src, 0, 0, nil, nil))
}

// Gather is AllGather to root alone. Other ranks' dst is ignored.
func (c *Comm) Gather(ctx context.Context, dst, src Buffer, root int) error {
	return c.run(ctx, c.collective(backend.Gather, &dst, &src, 0, root, nil, nil))
}

// Scatter gives each rank its share of root's src. Root's dst may be its share
// of src. Other ranks' src is ignored.
func (c *Comm) Scatter(ctx context.Context, dst, src Buffer, root int) error {
	return c.run(ctx, c.collective(backend.Scatter, &dst, &src, 0, root, nil, nil))
}

// ReduceScatter combines every rank's src and gives each rank its share. dst may be that share of src.
func (c *Comm) ReduceScatter(ctx context.Context, dst, src Buffer, op Reduction) error {
	if taken, err := c.tryCollective(ctx, backend.ReduceScatter, &dst, &src, op, 0); taken {
		return err
	}
	return c.run(ctx, c.collective(backend.ReduceScatter, &dst, &src, op, 0, nil, nil))
}

// AllToAll sends share p of src to rank p, and puts what rank p sends in share
// p of dst. The two must not overlap, unless they are the same.
func (c *Comm) AllToAll(ctx context.Context, dst, src Buffer) error {
	return c.run(ctx, c.collective(backend.AllToAll, &dst, &src, 0, 0, nil, nil))
}

// AllGatherV is AllGather with counts[p] elements from rank p. Every rank passes the same counts.
func (c *Comm) AllGatherV(ctx context.Context, dst, src Buffer, counts []int) error {
	return c.run(ctx, c.collective(backend.AllGatherV, &dst, &src, 0, 0, counts, nil))
}

// GatherV is Gather with counts[p] elements from rank p. Every rank passes the same counts.
func (c *Comm) GatherV(ctx context.Context, dst, src Buffer, counts []int, root int) error {
	return c.run(ctx, c.collective(backend.GatherV, &dst, &src, 0, root, counts, nil))
}

// ScatterV is Scatter with counts[p] elements for rank p. Every rank passes the same counts.
func (c *Comm) ScatterV(ctx context.Context, dst, src Buffer, counts []int, root int) error {
	return c.run(ctx, c.collective(backend.ScatterV, &dst, &src, 0, root, counts, nil))
}

// ReduceScatterV is ReduceScatter with counts[p] elements for rank p. Every rank passes the same counts.
func (c *Comm) ReduceScatterV(ctx context.Context, dst, src Buffer, counts []int, op Reduction) error {
	return c.run(ctx, c.collective(backend.ReduceScatterV, &dst, &src, op, 0, counts, nil))
}

// AllToAllV is AllToAll with srcCounts[p] elements to rank p and dstCounts[p] from it.
func (c *Comm) AllToAllV(ctx context.Context, dst, src Buffer, dstCounts, srcCounts []int) error {
	return c.run(ctx, c.collective(backend.AllToAllV, &dst, &src, 0, 0, dstCounts, srcCounts))
}

// Barrier returns once every rank has called it.
func (c *Comm) Barrier(ctx context.Context) error { return c.run(ctx, c.barrier()) }

// Send sends x to peer's next receive from this rank, of the same type and
// length. It may block until that receive, so a cycle of sends needs Batch.
func (c *Comm) Send(ctx context.Context, x Buffer, peer int) error {
	if taken, err := c.tryTransfer(ctx, &x, peer, true); taken {
		return err
	}
	return c.Batch(ctx, SendTo(x, peer))
}

// Recv fills x from peer's next send to this rank.
func (c *Comm) Recv(ctx context.Context, x Buffer, peer int) error {
	if taken, err := c.tryTransfer(ctx, &x, peer, false); taken {
		return err
	}
	return c.Batch(ctx, RecvFrom(x, peer))
}

// Batch runs transfers together, so that none waits for another. A send to this
// rank itself needs its receive in the same batch.
func (c *Comm) Batch(ctx context.Context, transfers ...Transfer) error {
	return c.run(ctx, c.batch(transfers))
}

// Copy copies src to dst, in or between host and device memory. It is not collective.
func (c *Comm) Copy(ctx context.Context, dst, src Buffer) error {
	return c.run(ctx, c.copying(&dst, &src))
}

// Transfer is one send or receive of a Batch.
type Transfer struct {
	buffer Buffer
	peer   int
	send   bool
}

// SendTo describes a send of x to peer.
func SendTo(x Buffer, peer int) Transfer { return Transfer{buffer: x, peer: peer, send: true} }

// RecvFrom describes a receive into x from peer.
func RecvFrom(x Buffer, peer int) Transfer { return Transfer{buffer: x, peer: peer} }

// run performs t as the policy orders it, and returns when it is done.
func (c *Comm) run(ctx context.Context, t *task) error {
	if t.err == nil && (t.engine == nil || t.engine == c.world.host) {
		return c.runInline(ctx, t)
	}
	name := t.name
	if t.err == nil && ctx.Done() != nil {
		cancel := func() { _ = c.fail(name, context.Cause(ctx)) } // the work reports it
		if ctx.Err() != nil {
			cancel()
		}
		defer context.AfterFunc(ctx, cancel)()
	}
	err := c.Stream(PolicyStream).start(t).Wait(context.Background())
	if cause := context.Cause(ctx); err != nil && cause != nil {
		return kindError{err, cause}
	}
	return err
}

// failBlocking aborts the communicator for a call on the host that met err, or whose ctx has ended.
func (c *Comm) failBlocking(ctx context.Context, call string, err error) error {
	return c.world.describe(call, c.fail(call, cmp.Or(context.Cause(ctx), err)))
}

// runInline is the fast path: it runs a task of the host on the caller's goroutine, without allocating.
func (c *Comm) runInline(ctx context.Context, t *task) error {
	w, name := c.world, t.name
	w.mu.Lock()
	err := t.admit()
	if err == nil {
		t.record(policyRecordStream)
		w.addPolicyDependencies(t)
	}
	w.mu.Unlock()
	if err != nil {
		t.discard()
		return w.describe(name, err)
	}
	cancel := ctx.Done()
	for _, earlier := range t.after {
		if !earlier.await(done, cancel, c.failed) {
			break
		}
	}
	began := w.timeline.now()
	if cancel != nil {
		err = context.Cause(ctx)
	}
	if err == nil {
		err = t.perform(cancel)
	}
	if err != nil {
		err = c.failBlocking(ctx, name, err)
	}
	w.timeline.add(t, "blocking calls", began, w.timeline.now())
	t.finish(err == nil)
	return err
}
