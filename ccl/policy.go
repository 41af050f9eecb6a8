package ccl

import (
	"slices"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// byPolicy returns the stream for a task that names none. The caller holds world.mu.
func (w *world) byPolicy(t *task) *stream {
	key := streamKey{kind: forCollectives}
	switch {
	case w.policy == env.PolicyDefault:
		return w.compute
	case w.policy == env.PolicyDedicated, t.op.Kind == backend.Copy:
	case t.op.Kind != backend.Batch:
		key.number = uint64(t.comm.turn)
		t.comm.turn++
		if t.comm.turn >= w.member.Env.Streams {
			t.comm.turn = 0
		}
	case slices.ContainsFunc(t.op.Transfers, func(x backend.Transfer) bool { return x.Send }):
		key.kind = forSends
	default:
		key.kind = forReceives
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
		if anyConflict(mine, earlier.extents()) &&
			!slices.ContainsFunc(t.after[first:], func(k *Work) bool { return k.stream == earlier.stream }) {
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
	kept = append(kept, work)
	if len(kept) < len(w.hazards) {
		clear(w.hazards[len(kept):])
	}
	w.hazards = kept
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
