package ccl

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

type streamKind uint8

const (
	numbered streamKind = iota
	// callers is a stream of the program's own. Its number is the vendor's handle.
	callers
	// byPolicy is resolved on each call, to stream 0 or to one of the kinds below.
	byPolicy
	forCollectives
	forSends
	forReceives
)

type streamKey struct {
	kind   streamKind
	number uint64
}

func (k streamKey) String() string {
	switch k.kind {
	case callers:
		return fmt.Sprintf("device stream %#x", k.number)
	case forCollectives:
		return fmt.Sprint("communication ", k.number)
	case forSends:
		return "sends"
	case forReceives:
		return "receives"
	}
	return fmt.Sprint("stream ", k.number)
}

// stream is the state of one of the rank's streams.
type stream struct {
	key streamKey

	// failedMu guards failed, the first works with errors since the last Synchronize.
	failedMu sync.Mutex
	failed   []*Work

	// Guarded by world.mu:
	tail *Work
	// backlog holds the works that could not go straight to the device. A goroutine runs them while draining.
	backlog  []*Work
	draining bool

	// Guarded by engine.submitMu:
	handle    backend.Stream
	hasHandle bool

	// flightMu guards the list of the works that are in the device's stream.
	flightMu       sync.Mutex
	oldest, newest *Work
	lastEnd        int64
}

// addInFlight needs flightMu.
func (s *stream) addInFlight(k *Work) {
	if s.newest == nil {
		s.oldest = k
	} else {
		s.newest.next = k
	}
	s.newest = k
}

// takeOldest needs flightMu.
func (s *stream) takeOldest() *Work {
	k := s.oldest
	if s.oldest, k.next = k.next, nil; s.oldest == nil {
		s.newest = nil
	}
	return k
}

func (s *stream) inFlightEnds() (oldest, newest *Work) {
	s.flightMu.Lock()
	defer s.flightMu.Unlock()
	return s.oldest, s.newest
}

func (s *stream) noteFailure(k *Work) {
	const kept = 64
	s.failedMu.Lock()
	defer s.failedMu.Unlock()
	if s.failed = slices.DeleteFunc(s.failed, func(k *Work) bool { return k.reported.Load() }); len(s.failed) < kept {
		s.failed = append(s.failed, k)
	}
}

// takeFailure returns the first error that the program has not had from Wait or Poll, and forgets all.
func (s *stream) takeFailure() error {
	s.failedMu.Lock()
	defer s.failedMu.Unlock()
	failed := s.failed
	s.failed = nil
	if i := slices.IndexFunc(failed, func(k *Work) bool { return !k.reported.Load() }); i >= 0 {
		return failed[i].Err()
	}
	return nil
}

// idleCallerStreams is how many of the program's streams are remembered before the idle ones are dropped.
const idleCallerStreams = 2 * MaxStream

// stream returns the stream with that key. The caller holds world.mu.
func (w *world) stream(key streamKey) *stream {
	if w.recent == nil || w.recent.key != key {
		if w.recent = w.streams[key]; w.recent == nil {
			w.recent = w.newStream(key)
		}
	}
	return w.recent
}

func (w *world) newStream(key streamKey) *stream {
	if len(w.streams) > idleCallerStreams {
		maps.DeleteFunc(w.streams, func(key streamKey, s *stream) bool { return key.kind == callers && s.tail.reached(done) })
	}
	s := &stream{key: key}
	if key.kind == callers {
		s.handle, s.hasHandle = backend.Stream(key.number), true
	} else if key.kind != numbered {
		w.policyStreams = append(w.policyStreams, s)
	}
	w.streams[key] = s
	return s
}

// byPolicy returns the stream for a task that names none. The caller holds world.mu.
func (w *world) byPolicy(t *task) *stream {
	key := streamKey{kind: forCollectives}
	switch {
	case w.policy == env.PolicyDefault:
		return w.compute
	case w.policy == env.PolicyDedicated, t.op.Kind == backend.Copy:
	case t.op.Kind != backend.Batch:
		key.number = uint64(t.comm.turn)
		if t.comm.turn++; t.comm.turn >= w.member.Env.Streams {
			t.comm.turn = 0
		}
	case slices.ContainsFunc(t.op.Transfers, func(x backend.Transfer) bool { return x.Send }):
		key.kind = forSends
	default:
		key.kind = forReceives
	}
	for _, s := range w.policyStreams { // few, and quicker than the map
		if s.key == key {
			return s
		}
	}
	return w.stream(key)
}

// addPolicyDependencies orders a task that names no stream after stream 0, and
// after what the policy put before it. The caller holds world.mu.
func (w *world) addPolicyDependencies(t *task) {
	t.follow(w.compute.tail)
	if w.policy != env.PolicyMulti || t.op.Kind == backend.Barrier {
		for _, s := range w.policyStreams {
			if s.key.kind == forCollectives {
				t.follow(s.tail)
			}
		}
	}
	if len(w.hazards) == 0 {
		return
	}
	mine, first := t.extents(), len(t.after)
	for i := len(w.hazards) - 1; i >= 0; i-- {
		// The latest in a stream stands for those before it.
		earlier := w.hazards[i]
		if anyConflict(mine, earlier.extents()) && !slices.ContainsFunc(t.after[first:], func(k *Work) bool { return k.stream == earlier.stream }) {
			t.follow(earlier)
		}
	}
}

// extents returns what a hazard's buffers cover, or nothing once it has ended. The caller holds world.mu.
func (k *Work) extents() []extent {
	if k.task == nil {
		return nil
	}
	return k.task.ranges
}

// addHazard makes later tasks of the policy respect the work's buffers. The caller holds world.mu.
func (w *world) addHazard(work *Work) {
	t := work.task
	mine, kept := t.extents(), w.hazards[:0]
	for _, k := range w.hazards {
		// A work that waits for another on the same memory stands in for it from now on.
		if k.task != nil && (!slices.Equal(k.task.ranges, mine) || !slices.Contains(t.after, k)) {
			kept = append(kept, k)
		}
	}
	if kept = append(kept, work); len(kept) < len(w.hazards) {
		clear(w.hazards[len(kept):])
	}
	w.hazards = kept
}

func (t *task) follow(earlier *Work) {
	if !earlier.reached(done) {
		t.after = append(t.after, earlier)
	}
}

// followOnly follows the last work of the chain, which has waited for all before it, in place of those.
func (t *task) followOnly(last *Work) {
	kept := t.inherited
	for i := kept; i < len(t.after); i++ {
		earlier := t.after[i]
		if t.after[i] = nil; !earlier.chained {
			t.after[kept] = earlier
			kept++
		}
	}
	t.after = t.after[:kept]
	t.follow(last)
}

// start puts t in the stream. A task for a device whose dependencies are all in
// the device's streams goes there at once; any other joins the stream's backlog.
func (s Stream) start(t *task) *Work {
	w := s.comm.world
	onDevice := t.onDevice()
	switch {
	case t.err != nil:
	case s.err != nil:
		t.err = s.err
	case s.key.kind == callers && !onDevice:
		t.err = refusedf("a device stream cannot order work on the host: use a numbered stream, or device memory")
	case s.key.kind == byPolicy && w.policy != env.PolicyDefault && onDevice:
		// The program's kernels cannot reach memory that a plugin has allocated.
		t.followsDefault = !t.engine.inPlugin || t.usesCallersMemory
	}

	w.mu.Lock()
	work := w.newWork()
	work.comm, work.name, work.onDevice = s.comm, t.name, onDevice
	err := t.err
	if err == nil {
		err = t.admit()
	}
	if err != nil {
		work.stream = w.stream(s.compute().key)
		w.mu.Unlock()
		t.discard()
		work.setErr(w.describe(work.name, err))
		work.advance(done)
		return work
	}
	direct := w.order(work, t, s.key)
	w.mu.Unlock()

	if direct {
		work.execute()
	} else if s.key.kind == callers {
		work.await(submitted, nil, s.comm.failed)
	}
	return work
}

// order gives work its stream and dependencies, and reports whether the caller
// is to execute it. The caller holds world.mu.
func (w *world) order(work *Work, t *task, key streamKey) (direct bool) {
	work.task, t.inherited = t, len(t.after)
	recordStream := int32(policyRecordStream)
	if key.kind == byPolicy {
		work.stream = w.byPolicy(t)
		w.addPolicyDependencies(t)
	} else if work.stream = w.stream(key); key.kind == numbered {
		recordStream = int32(key.number)
	}
	s := work.stream
	t.follow(s.tail)
	s.tail = work
	if t.record(recordStream); !work.onDevice {
		t.numberForAudit()
	}
	t.holdsBlocks = true
	for _, b := range t.blocks {
		b.holds.Add(1)
	}
	if w.policy == env.PolicyMulti && t.op.Kind != 0 {
		w.addHazard(work)
	}
	if t.engine != nil && t.engine != w.host {
		w.supervise(work)
	}
	if work.onDevice && t.communicates() {
		if t.engine.Ordered {
			work.chained = true
			t.followOnly(w.lastCommunication)
		} else if !w.lastCommunication.reached(communicated) {
			work.previousCommunication = w.lastCommunication
		}
		w.lastCommunication = work
	}

	direct = work.onDevice && work.previousCommunication == nil &&
		!slices.ContainsFunc(t.after, func(earlier *Work) bool { return !earlier.reached(work.needs(earlier)) }) &&
		!t.hasHostStep()
	if !direct {
		s.backlog = append(s.backlog, work)
		if !s.draining {
			s.draining = true
			go w.drain(s)
		}
	}
	return direct
}

func (w *world) drain(s *stream) {
	for {
		w.mu.Lock()
		works := s.backlog
		s.backlog, s.draining = nil, len(works) > 0
		w.mu.Unlock()
		if len(works) == 0 {
			return
		}
		for i, work := range works {
			work.execute()
			works[i] = nil
		}
	}
}
