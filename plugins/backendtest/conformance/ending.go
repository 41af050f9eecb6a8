package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

var errDemanded = errors.New("as the check demands")

// unlessDemanded drops the check's own abort, which any later call may return. Only its text survives a plugin.
func unlessDemanded(err error) error {
	if err != nil && strings.Contains(err.Error(), errDemanded.Error()) {
		return nil
	}
	return err
}

// checkAbort aborts bare sessions. Then the last rank aborts while the others wait for it,
// in a receive and in a collective. Their waits must fail, and Close must return.
func checkAbort(r *run) error {
	last, reduction := r.size-1, r.typical(backend.AllReduce, 1000)
	waits := []func(x ccl.Buffer) error{
		func(x ccl.Buffer) error { return r.world.Recv(r.ctx, x, last) },
		func(x ccl.Buffer) error { return r.world.AllReduce(r.ctx, x, x, reduction.Reduction) },
	}
	if err := r.closeWorld(); err != nil {
		return err
	}
	if err := r.withSessions(1, r.abortSession); err != nil {
		return err
	}
	return r.each(len(waits), func(i int) error {
		return inWorld(func(r *run) error {
			x, err := r.world.Alloc(r.ctx, reduction.Type, reduction.Count)
			if err == nil {
				_, err = r.meet(r.ctx, nil, nil)
			}
			if err != nil {
				return err
			}
			if r.rank == last {
				time.Sleep(4 * lateness)
				r.world.Abort(errDemanded)
			} else if err := waits[i](x); err == nil {
				return fmt.Errorf("on rank %d, an operation succeeded that rank %d never joined", r.rank, last)
			} else if !errors.Is(err, ccl.ErrAborted) || r.ctx.Err() != nil {
				return err
			}
			return unlessDemanded(r.closeWorld())
		})(r)
	})
}

// abortSession looks at the session itself, whose faults after an abort ccl hides from a program.
func (r *run) abortSession(page backend.Buffer, sessions []*bare) error {
	b, x := sessions[0], page.Slice(0, 32)
	group := backend.Group{ID: agentapi.WorldComm, Rank: r.rank}
	for rank := range r.size {
		group.Members = append(group.Members, rank)
	}
	comm, err := b.session.Join(r.ctx, group)
	if err == nil && r.setup.Backend.DeviceMemory {
		x = backend.Buffer{Space: backend.DeviceMemory, Size: x.Size}
		x.Addr, err = b.session.Alloc(x.Size)
	}
	if err != nil {
		return err
	}
	batch := func(transfers ...backend.Transfer) error {
		b.submit(backend.Op{Kind: backend.Batch, Comm: comm, Transfers: transfers})
		if !r.setup.Backend.Synchronous {
			b.finish()
		}
		return b.err
	}
	receive := backend.Transfer{Peer: (r.rank + 1) % r.size, Buffer: x.Slice(0, 16), Type: backend.Uint8}
	send := backend.Transfer{Send: true, Peer: (r.rank + r.size - 1) % r.size, Buffer: x.Slice(16, 16),
		Type: backend.Uint8}
	// NCCL connects at the first transfer, and would take one rank's receive for the other end of another's.
	if err := batch(receive, send); err != nil {
		return err
	}
	if _, err := r.meet(r.ctx, nil, nil); err != nil {
		return err
	}
	// Every rank receives, and none sends. The last gives up first, which must not pass for a message.
	patience := 6 * lateness
	if r.rank == r.size-1 {
		patience = 2 * lateness
	}
	abort := time.AfterFunc(patience, func() { b.session.Abort(errDemanded) })
	defer abort.Stop()
	if batch(receive) == nil {
		return fmt.Errorf("on rank %d, a receive that nobody sent to ended with no error", r.rank)
	}
	return context.Cause(r.ctx)
}

// checkExit closes the ranks one at a time, so that a Close that waits for a peer hangs.
func checkExit(r *run) error {
	if err := r.verify(variants(backend.Batch)[:1]); err != nil {
		return err
	}
	world := r.world
	r.world = nil
	var failure error
	for turn := range r.size {
		if _, err := r.meet(r.ctx, nil, nil); err != nil {
			return fmt.Errorf("rank %d did not return from Close: %w", max(turn-1, 0), err)
		}
		if turn == r.rank {
			failure = world.Close()
		}
		r.watchdog.Reset(r.timeout)
	}
	r.note = "one rank at a time"
	return failure
}
