package ccl

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/audit"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
)

// world is what the communicators of one Init share.
type world struct {
	member *rankconn.Member
	// host is shm. chosen is the job's backend, which may be the same.
	host, chosen *engine
	policy       env.StreamPolicy
	scratch      scratchPool
	timeline     timeline
	audit        audit.Log
	supervisor   supervisor

	// abandoned says that Close has given up on unfinished operations.
	abandoned atomic.Bool
	splits    atomic.Uint32

	// mu guards what follows and the order of issue. It is never held across a wait.
	mu        sync.Mutex
	closed    bool
	comms     map[*Comm]struct{}
	shareable []*channel
	streams   map[streamKey]*stream
	// compute is stream 0. policyStreams holds those of the policy that are in use.
	compute       *stream
	policyStreams []*stream
	// lastCommunication is the latest send or collective on an asynchronous backend.
	lastCommunication *Work
	// supervised holds the unfinished works of a vendor's backend.
	supervised []*Work
	// hazards holds the works whose buffers the multi policy must respect.
	hazards []*Work
}

func newWorld(m *rankconn.Member) *world {
	w := &world{member: m, comms: map[*Comm]struct{}{}, streams: map[streamKey]*stream{}}
	w.scratch.world, w.timeline.member = w, m
	w.audit.Send = func(entries []*audit.Entry) { m.Tell(agentapi.TypeAudit.Frame(entries)) }
	w.compute = w.stream(streamKey{})
	return w
}

func (w *world) engines() []*engine {
	return slices.DeleteFunc(slices.Compact([]*engine{w.chosen, w.host}), func(e *engine) bool { return e == nil })
}

func (w *world) openComms() []*Comm {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.comms))
}

// blame tells the launcher if err is another rank's doing, so that it reports that rank.
func (w *world) blame(err error) {
	if culprit, ok := Culprit(err); ok && culprit != w.member.Env.Rank {
		w.member.Tell(agentapi.TypeBlame.Frame(agentapi.Blame{Culprit: culprit}))
	}
}

// close ends the world's communicators, abandons what is unfinished, and frees all.
func (w *world) close() (err error) {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.reapAll()
	comms := w.openComms()
	for _, c := range comms {
		// Peers may be stuck in the backend, and their failure is no news for Close to report.
		if cause := c.watch.Aborted(); cause != nil && c.group.ID == agentapi.WorldComm {
			w.chosen.abort(cause)
		}
	}
	if slices.ContainsFunc(comms, (*Comm).busy) {
		w.abandoned.Store(true)
		for _, e := range w.engines() {
			e.abort(ErrClosed)
		}
		for _, c := range comms {
			c.markFailed()
		}
	}
	// Vendors expect communicators to be freed in one order on every rank.
	slices.SortFunc(comms, func(a, b *Comm) int { return int(b.serial) - int(a.serial) })
	for _, c := range comms {
		c.shut()
		<-c.freed
		err = errors.Join(err, c.freeErr)
	}
	w.stopSupervisor()
	w.timeline.flush()
	err = errors.Join(err, w.scratch.close())
	for _, e := range w.engines() {
		err = errors.Join(err, e.close())
	}
	return errors.Join(err, w.member.Close())
}
