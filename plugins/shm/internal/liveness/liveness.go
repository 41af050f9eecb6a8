// Package liveness tells the waits on one communicator when to give up, and words
// their errors. Ranks are the communicator's, except in messages, which give world ranks.
package liveness

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// CancelPoll is how often a sleeping wait looks at its operation's Cancel channel.
const CancelPoll = 50 * time.Millisecond

// ErrCancelled is wrapped by the error of an operation whose Cancel channel was closed.
var ErrCancelled = errors.New("gave up")

// Group is a communicator's members and their fate. Its methods may be called concurrently.
type Group struct {
	backend.Group
	watch  backend.Watch
	wake   func()
	failed atomic.Pointer[error]
}

// Watch follows a group until Stop. wake is called after every event that may
// end a wait, and must not block.
func Watch(host backend.Host, group backend.Group, wake func()) *Group {
	return &Group{Group: group, watch: host.Watch(group.ID, wake), wake: wake}
}

// Stop ends the calls of wake that come from other ranks' events.
func (g *Group) Stop() { g.watch.Stop() }

// Fail ends this rank's waits, present and future. The first cause stands.
func (g *Group) Fail(cause error) {
	if g.failed.CompareAndSwap(nil, &cause) {
		g.wake()
	}
}

// Failed returns why no operation can succeed any more, or nil.
func (g *Group) Failed() error {
	if cause := g.failed.Load(); cause != nil {
		return *cause
	}
	return g.watch.Aborted()
}

// AnyLeft is false while Left returns nil for every rank.
func (g *Group) AnyLeft() bool { return g.watch.AnyLeft() }

// Left returns why rank will do nothing more, or nil. What it did before
// stands, so look once more before failing a wait for it.
func (g *Group) Left(rank int) error { return g.watch.Left(g.Members[rank]) }

// Closed reports whether an operation's Cancel channel is closed.
func Closed(cancel <-chan struct{}) bool {
	select {
	case <-cancel:
		return true
	default:
		return false
	}
}

// Cancelled returns the error of an operation that was still waiting for ranks.
func (g *Group) Cancelled(ranks []int) error {
	return fmt.Errorf("%w waiting for %s", ErrCancelled, g.Name(ranks...))
}

// Name returns a phrase such as "rank 3" or "ranks 0-2,5".
func (g *Group) Name(ranks ...int) string {
	inWorld := make([]int, len(ranks))
	for i, rank := range ranks {
		inWorld[i] = g.Members[rank]
	}
	return textio.NameRanks(inWorld)
}

// Mismatch returns the error of a receive that does not fit the send that it met. Sizes are in bytes.
func (g *Group) Mismatch(sender int, sent backend.Type, sentSize int, wanted backend.Type, wantedSize int) error {
	return fmt.Errorf("ranks disagree on a transfer: %s sends %d %v, but %s receives %d %v",
		g.Name(sender), sentSize/max(sent.Size(), 1), sent, g.Name(g.Rank), wantedSize/max(wanted.Size(), 1), wanted)
}

// Await calls end once the group has failed or cancel is closed, unless ctx ends first. It is for slow paths.
func (g *Group) Await(ctx context.Context, cancel <-chan struct{}, end func()) {
	for g.Failed() == nil && !Closed(cancel) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(CancelPoll):
		}
	}
	end()
}

// Linger calls ready for a short while, as patience allows, and returns its last answer.
//
// A rank with a core of its own spins and never yields it: an unrelated process
// would keep the core for a whole time slice, whereas a sleeper gets it back at once.
func Linger(patience ipc.Patience, ready func() bool) bool {
	if patience.Spins == 0 {
		return patience.Try(ready)
	}
	const rounds = 5
	for range rounds {
		if (ipc.Patience{Spins: patience.Spins}).Try(ready) {
			return true
		}
		runtime.Gosched() // the wait may be for a goroutine of this process
	}
	return false
}
