package ccl

import (
	"context"
	"slices"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// counters number a communicator's collectives, and its transfers with each peer.
type counters struct {
	collectives    uint64
	sent, received []uint64
}

func newCounters(size int) counters {
	return counters{sent: make([]uint64, size), received: make([]uint64, size)}
}

// of returns the counter of a transfer, or for nil that of the collectives.
func (c *counters) of(transfer *backend.Transfer) *uint64 {
	switch {
	case transfer == nil:
		return &c.collectives
	case transfer.Send:
		return &c.sent[transfer.Peer]
	}
	return &c.received[transfer.Peer]
}

// take issues the next number of a transfer, or for nil of a collective.
func (c *counters) take(transfer *backend.Transfer) uint64 {
	next := c.of(transfer)
	*next++
	return *next - 1
}

// number sets op's sequence numbers.
func (c *counters) number(op *backend.Op) {
	if op.Kind != backend.Batch {
		op.Seq = c.take(nil)
	}
	for i := range op.Transfers {
		op.Transfers[i].Seq = c.take(&op.Transfers[i])
	}
}

// unnumber undoes the latest number, for an op that was refused.
func (c *counters) unnumber(op *backend.Op) {
	if op.Kind != backend.Batch {
		c.collectives--
	}
	for i := range op.Transfers {
		*c.of(&op.Transfers[i])--
	}
}

// channel is a backend's communicator. Its counters are guarded by world.mu if
// the backend is synchronous, else by engine.submitMu.
type channel struct {
	counters
	// calls numbers the program's calls, of which a fallback turns one into several operations.
	calls  counters
	engine *engine
	group  backend.Group
	handle backend.Comm
	users  int // guarded by world.mu
}

// fallbackBit turns a communicator's ID into that of its channel for fallbacks.
const fallbackBit = 1 << 62

func (w *world) join(ctx context.Context, e *engine, group backend.Group) (*channel, error) {
	handle, err := e.session.Join(ctx, group)
	if err != nil {
		return nil, err
	}
	size := len(group.Members)
	ch := &channel{counters: newCounters(size), calls: newCounters(size), engine: e, group: group, handle: handle,
		users: 1}
	if e.Ordered {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.shareable = append(w.shareable, ch)
	}
	return ch, nil
}

// share returns the newest channel of an ordered backend with exactly these members, or nil.
func (w *world) share(members []int) *channel {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, ch := range slices.Backward(w.shareable) {
		if slices.Equal(ch.group.Members, members) {
			ch.users++
			return ch
		}
	}
	return nil
}

// leave gives up one use of ch, which may be nil.
func (w *world) leave(ch *channel) error {
	if ch == nil {
		return nil
	}
	w.mu.Lock()
	ch.users--
	last := ch.users == 0
	if last {
		w.shareable = slices.DeleteFunc(w.shareable, func(other *channel) bool { return other == ch })
	}
	w.mu.Unlock()
	if !last {
		return nil
	}
	return ch.engine.unlessFailed(ch.engine.session.Leave(ch.handle))
}
