package ccl

import (
	"slices"

	"github.com/gorun-hpc/gorun/env"
)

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
		t.after[i] = nil
		if !earlier.chained {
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

	work := &Work{comm: s.comm, name: t.name, onDevice: onDevice}
	w.mu.Lock()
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
	} else {
		work.stream = w.stream(key)
	}
	if key.kind == numbered {
		recordStream = int32(key.number)
	}
	s := work.stream
	t.follow(s.tail)
	s.tail = work
	t.record(recordStream)
	if !work.onDevice {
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
