package ccl

import (
	"errors"
	"slices"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// execute waits for the work's dependencies, then runs it on the host or hands it to the device.
func (k *Work) execute() {
	t, w := k.task, k.comm.world
	if k.previousCommunication != nil {
		k.previousCommunication.await(communicated, nil, nil)
		k.previousCommunication = nil
	}
	for i, earlier := range t.after {
		if need := k.needs(earlier); !earlier.reached(need) {
			earlier.await(need, nil, nil)
		}
		if err := earlier.Err(); err != nil && i < t.inherited {
			k.fail(err)
		}
	}
	k.began = w.timeline.now()
	k.started.Store(true)
	if !k.onDevice {
		if err := t.perform(k.comm.failed); err != nil {
			k.fail(err)
		}
		k.finish(k.Err() == nil)
		return
	}

	if err := k.enqueue(); err != nil {
		if !errors.Is(err, backend.ErrCapturing) {
			k.fail(w.failDevice(k.name, err))
		}
		k.finish(false)
		return
	}
	s := k.stream
	s.flightMu.Lock()
	s.addInFlight(k)
	k.advance(submitted)
	s.flightMu.Unlock()
}

// fail gives the work an error and aborts its communicator.
func (k *Work) fail(err error) {
	if k.Err() == nil {
		k.setErr(k.comm.world.describe(k.name, k.comm.fail(k.name, err)))
	}
}

// enqueue puts the work in the device's stream, behind its dependencies, and
// records its event. A work that has failed or is refused still gets its event,
// so that it is done no sooner than those before it. An error is the session's.
func (k *Work) enqueue() error {
	e := k.task.engine
	e.submitMu.Lock()
	defer e.submitMu.Unlock()
	if err := e.err(); err != nil {
		return err
	}
	if err := e.openStream(k.stream); err != nil {
		return err
	}
	err := k.enqueueWaits()
	if failure := k.comm.Err(); err == nil && failure != nil {
		k.fail(failure)
	} else if err == nil {
		err = k.enqueueSteps()
	}
	if err == nil || errors.Is(err, ErrRefused) {
		k.refuse(err)
		err = k.recordEvent()
	}
	if errors.Is(err, ErrRefused) { // the stream itself is unusable, as under capture through a plugin
		k.refuse(err)
		return backend.ErrCapturing
	}
	return err
}

func (k *Work) refuse(err error) {
	if err != nil {
		k.setErr(k.comm.world.describe(k.name, err))
	}
}

// openStream gives s its handle. The caller holds submitMu.
func (e *engine) openStream(s *stream) (err error) {
	if !s.hasHandle {
		s.handle, err = e.session.NewStream(backend.StreamConfig{Default: s.key == streamKey{},
			HighPriority: s.key.kind > byPolicy})
		s.hasHandle = err == nil
	}
	return err
}

// followDefault makes the work's stream wait for the default stream's present end.
func (k *Work) followDefault() error {
	e, compute := k.task.engine, k.comm.world.compute
	err := e.openStream(compute)
	if err == nil && !e.hasDefaultEnd {
		e.defaultEnd, err = e.takeEvent()
		e.hasDefaultEnd = err == nil
	}
	if err != nil {
		return err
	}
	// To a plugin, the default stream that holds the program's kernels is one of the caller's.
	op := &e.eventOp
	op.Kind, op.Event, op.Stream, op.CallerStream = backend.Record, e.defaultEnd, compute.handle, e.inPlugin
	if err := e.session.Submit(op); err != nil {
		return err
	}
	return k.submitEvent(backend.Wait, e.defaultEnd)
}

func (k *Work) enqueueWaits() error {
	if k.task.followsDefault {
		if err := k.followDefault(); err != nil {
			return err
		}
	}
	for _, earlier := range k.task.after {
		if k.mustWaitFor(earlier) {
			if err := k.submitEvent(backend.Wait, earlier.event); err != nil {
				return err
			}
		}
	}
	return nil
}

// mustWaitFor reports whether the stream has to wait for a dependency's event. The caller holds
// submitMu: only its holder records events, so an unfinished work's event is still its own.
func (k *Work) mustWaitFor(earlier *Work) bool {
	return earlier.stream != k.stream && !earlier.reached(done)
}

func (k *Work) enqueueSteps() error {
	t := k.task
	if k.stream.key.kind == callers && t.hasHostStep() {
		if err := k.drainStream(); errors.Is(err, backend.ErrCapturing) {
			return refusedf("this operation needs a step on the host, which a graph cannot hold: " +
				"use device memory, and a type and reduction that gorun plugin list shows the backend to have")
		} else if err != nil {
			return err
		}
	}
	communicating := false
	for i, s := range t.steps {
		var err error
		switch {
		case s.op != nil:
			err = k.submitStep(s)
		case s.launch != nil:
			k.unlocked(func() error { return s.launch(uintptr(k.stream.handle)) })
		default:
			if !slices.ContainsFunc(t.steps[i:], func(s step) bool { return s.channel != nil }) {
				t.numberForAudit()
				k.advance(communicated)
			}
			if i == 0 || t.steps[i-1].host == nil {
				err = k.drainStream()
			}
			if err == nil {
				k.unlocked(s.host)
			}
		}
		if errors.Is(err, ErrRefused) && communicating {
			k.fail(err) // half an operation cannot be taken back
		}
		if err != nil || k.Err() != nil {
			return err
		}
		communicating = communicating || s.channel != nil
	}
	t.numberForAudit()
	return nil
}

// unlocked runs fn while other streams may submit.
func (k *Work) unlocked(fn func() error) {
	k.task.engine.submitMu.Unlock()
	defer k.task.engine.submitMu.Lock()
	if err := fn(); err != nil {
		k.fail(err)
	}
}

func (k *Work) submitStep(s step) error {
	if s.channel == nil {
		return k.submit(s.op)
	}
	s.channel.number(s.op)
	err := k.submit(s.op)
	if errors.Is(err, ErrRefused) {
		s.channel.unnumber(s.op)
	}
	return err
}

func (k *Work) submit(op *backend.Op) error {
	op.Stream, op.CallerStream = k.stream.handle, k.stream.key.kind == callers
	return k.task.engine.session.Submit(op)
}

func (k *Work) submitEvent(kind backend.Kind, event backend.Event) error {
	op := &k.task.engine.eventOp
	op.Kind, op.Event = kind, event
	return k.submit(op)
}

// recordEvent marks the stream's present end with k.event.
func (k *Work) recordEvent() (err error) {
	e := k.task.engine
	if k.event, err = e.takeEvent(); err != nil {
		return err
	}
	if err = k.submitEvent(backend.Record, k.event); err != nil {
		e.giveEvent(k.event)
	}
	return err
}

// drainStream waits on the host until the stream has reached its present end.
func (k *Work) drainStream() error {
	e := k.task.engine
	if err := k.recordEvent(); err != nil {
		return err
	}
	e.submitMu.Unlock()
	defer e.submitMu.Lock()
	var pause backoff
	for {
		if reached, err := e.poll(k.event); reached || err != nil {
			e.giveEvent(k.event)
			return err
		}
		pause.wait(k.comm.world)
	}
}

// reap finishes the work, and those before it in its stream, if it is submitted and the device has finished it.
func (k *Work) reap() {
	// One that has gone straight to done has no event.
	if progress(k.progress.Load()) != submitted {
		return
	}
	w, s := k.comm.world, k.stream
	reached, err := w.chosen.poll(k.event)
	if !reached && err == nil || k.reached(done) {
		return
	}
	if err != nil {
		err = w.failDevice(k.name, err)
	}
	s.flightMu.Lock()
	defer s.flightMu.Unlock()
	for !k.reached(done) {
		oldest := s.takeOldest()
		if err != nil {
			oldest.fail(err)
		}
		oldest.began = max(oldest.began, s.lastEnd)
		oldest.finish(err == nil)
		s.lastEnd = oldest.finishedAt.Load()
		w.chosen.giveEvent(oldest.event)
	}
}

// finish ends the work. quiet is as for task.finish.
func (k *Work) finish(quiet bool) {
	w, t := k.comm.world, k.task
	if w.member.Trace {
		k.finishedAt.Store(w.timeline.now())
		for _, earlier := range t.after {
			k.began = max(k.began, min(earlier.finishedAt.Load(), k.finishedAt.Load()))
		}
		w.timeline.add(t, k.stream.key.String(), k.began, k.finishedAt.Load())
	}
	if k.Err() == nil {
		t.logForAudit()
	}
	w.mu.Lock()
	w.unsupervise(k)
	k.task = nil
	w.mu.Unlock()
	// The communicator is released first, so that a Close after Wait finds it idle.
	t.finish(quiet)
	k.advance(done)
}
