package ccl

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Comm is a group of ranks that communicate. Its methods may be called
// concurrently, as long as all members issue its collectives in one order.
type Comm struct {
	world  *world
	group  backend.Group
	serial uint32
	watch  backend.Watch
	// hostChannel is on shm. The others are on the job's backend if that is another.
	// fallbackChannel, if any, keeps the transfers of fallbacks apart from the program's.
	hostChannel, vendorChannel, fallbackChannel *channel

	// failed is closed once Err returns an error.
	failed   chan struct{}
	failOnce sync.Once

	// users counts the program, until Close, and each unfinished call.
	users   atomic.Int32
	freed   chan struct{}
	freeErr error
	// shortcut belongs to the call that enterShortcut has let in, until that has released the communicator.
	shortcut shortcut

	// Guarded by world.mu:
	closed bool
	issued counters
	turn   int
	// subgroups counts the calls of Subgroup by their members.
	subgroups map[[sha256.Size]byte]int
}

// newComm joins group on each backend. shared, if not nil, is the vendor's channel to use.
func (w *world) newComm(ctx context.Context, group backend.Group, shared *channel) (*Comm, error) {
	c := &Comm{
		world: w, group: group, serial: w.splits.Load(), vendorChannel: shared, issued: newCounters(len(group.Members)),
		subgroups: map[[sha256.Size]byte]int{},
		failed:    make(chan struct{}), freed: make(chan struct{}),
	}
	c.users.Store(2) // the program, and this call
	c.watch = w.member.Watch(group.ID, w.supervisor.wake)
	w.mu.Lock()
	closed := w.closed
	if !closed {
		w.comms[c] = struct{}{}
	}
	w.mu.Unlock()
	if closed { // Close has listed the communicators already
		c.watch.Stop()
		return nil, errors.Join(ErrClosed, w.leave(shared))
	}
	if group.ID != agentapi.WorldComm {
		w.member.Tell(agentapi.TypeOpenComm.Frame(agentapi.Comm{ID: group.ID, Members: group.Members}))
	}
	w.supervisor.wake() // for an abort that came before the watch
	if err := c.joinChannels(ctx); err != nil {
		err = c.fail("joining", err)
		c.release()
		c.shut()
		return nil, err
	}
	c.release()
	return c, nil
}

// untilFailed returns a context that also ends when the communicator fails.
func (c *Comm) untilFailed(parent context.Context) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	go func() {
		select {
		case <-c.failed:
			cancel(c.Err())
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

func (c *Comm) joinChannels(ctx context.Context) (err error) {
	w := c.world
	ctx, stop := c.untilFailed(ctx)
	defer stop()
	if c.hostChannel, err = w.join(ctx, w.host, c.group); err != nil {
		return err
	}
	c.openShortcut()
	if w.chosen == w.host {
		return nil
	}
	if c.vendorChannel == nil {
		if c.vendorChannel, err = w.join(ctx, w.chosen, c.group); err != nil {
			return err
		}
	}
	if !w.chosen.Ordered && !w.chosen.complete() {
		group := c.group
		group.ID |= fallbackBit
		c.fallbackChannel, err = w.join(ctx, w.chosen, group)
	}
	return err
}

// Rank returns this process's number in the communicator, from 0.
func (c *Comm) Rank() int { return c.group.Rank }

// Size returns the number of ranks.
func (c *Comm) Size() int { return len(c.group.Members) }

// Members returns each rank's number in the world.
func (c *Comm) Members() []int { return slices.Clone(c.group.Members) }

// Setup describes what serves a rank.
type Setup struct {
	// Backend describes the backend that the ranks agreed on.
	Backend backend.Description
	// Device indexes Backend.Devices, or is env.NoDevice.
	Device int
	// Placement and StreamPolicy are never auto.
	Placement           env.Placement
	StreamPolicy        env.StreamPolicy
	LocalRank, NodeRank int
}

// Setup returns what serves this rank.
func (c *Comm) Setup() Setup {
	w := c.world
	s := Setup{
		Backend: w.chosen.Description, Device: w.chosen.device, Placement: env.PlacementRank, StreamPolicy: w.policy,
		LocalRank: w.member.Env.LocalRank, NodeRank: w.member.Env.NodeRank,
	}
	if w.chosen.inPlugin {
		s.Placement = env.PlacementPlugin
	}
	return s
}

// Err returns why the communicator has failed, or nil.
func (c *Comm) Err() error {
	if c.world.abandoned.Load() {
		return ErrClosed
	}
	if cause := c.watch.Aborted(); cause != nil {
		return kindError{cause, ErrAborted}
	}
	return nil
}

// Abort fails the communicator on every member, with this rank as the culprit.
// If it has unfinished work on a device, the whole world fails with it.
func (c *Comm) Abort(cause error) {
	if c.Err() == nil {
		rank := c.world.member.Env.Rank
		c.world.member.Abort(c.group.ID, rank, fmt.Sprintf("rank %d aborted the communicator: %v", rank, cause))
	}
}

// fail aborts the communicator because call met err, and returns the call's error.
func (c *Comm) fail(call string, err error) error {
	w := c.world
	if w.abandoned.Load() {
		return ErrClosed
	}
	if earlier := c.watch.Aborted(); earlier == nil {
		cause := w.explain(call, err)
		w.member.Abort(c.group.ID, cause.Culprit, cause.Message)
	} else if _, named := Culprit(err); named {
		err = earlier // ranks leave because of an abort, and a wait may notice that first
	} else if !errors.Is(err, earlier) {
		err = fmt.Errorf("%w (%w)", err, earlier)
	}
	w.blame(err)
	return kindError{err, ErrAborted}
}

// explain words err for the other ranks.
func (w *world) explain(call string, err error) *backend.RankError {
	if cause, ok := errors.AsType[*backend.RankError](err); ok {
		return cause
	}
	rank := w.member.Env.Rank
	return &backend.RankError{Culprit: rank, Message: fmt.Sprintf("rank %d failed in %s: %v", rank, call, err)}
}

func (c *Comm) markFailed() { c.failOnce.Do(func() { close(c.failed) }) }

// Close frees the communicator, and never waits for peers.
//
// Closing the communicator from [Init] closes all that were split from it,
// fails unfinished operations and frees device memory. Another communicator's
// unfinished operations run on, and it is freed after them.
func (c *Comm) Close() error {
	w := c.world
	w.mu.Lock()
	again := c.closed || w.closed
	if c.group.ID == agentapi.WorldComm {
		w.closed = true
	}
	w.mu.Unlock()
	switch {
	case again:
		return nil
	case c.group.ID == agentapi.WorldComm:
		return w.describe("close", w.close())
	}
	w.reapAll()
	if c.shut() {
		return w.describe("close", c.freeErr)
	}
	return nil
}

// shut gives up the program's use, and reports whether that freed the communicator.
func (c *Comm) shut() bool {
	c.world.mu.Lock()
	again := c.closed
	c.closed = true
	c.world.mu.Unlock()
	if again {
		return false
	}
	if c.users.Add(-1) > 0 {
		return false
	}
	c.free()
	return true
}

func (c *Comm) busy() bool {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	users := c.users.Load()
	return users > 1 || users == 1 && c.closed
}

// acquire keeps the communicator and its world from being freed until release.
func (c *Comm) acquire() error {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	return c.acquireLocked()
}

func (c *Comm) acquireLocked() error {
	if c.closed || c.world.closed {
		return ErrClosed
	}
	c.users.Add(1)
	return nil
}

func (c *Comm) release() {
	if c.users.Add(-1) == 0 {
		go c.free()
	}
}

func (c *Comm) free() {
	w := c.world
	w.audit.Flush()
	c.freeErr = errors.Join(w.leave(c.fallbackChannel), w.leave(c.vendorChannel), w.leave(c.hostChannel))
	if c.group.ID != agentapi.WorldComm {
		w.member.Tell(agentapi.TypeCloseComm.Frame(agentapi.Comm{ID: c.group.ID}))
	}
	c.watch.Stop()
	w.mu.Lock()
	delete(w.comms, c)
	w.mu.Unlock()
	close(c.freed)
}
