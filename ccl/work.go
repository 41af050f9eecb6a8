package ccl

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// progress is how far a work has come. It grows from 0, and may skip stages.
type progress uint32

const (
	// communicated: the device has the work's communication, and a host step is still to come.
	communicated progress = iota + 1
	// submitted: the device has all of it, and event marks its end.
	submitted
	done
)

// Work is an operation that has been started. Its methods may be called concurrently.
type Work struct {
	comm     *Comm
	stream   *stream
	name     string
	onDevice bool
	// chained says that it is in the one order of an ordered backend's communication.
	chained bool
	// place is 1 + its index in world.supervised, or 0.
	place int32

	// task is the executor's until the work is submitted. world.mu guards its removal.
	task                  *task
	previousCommunication *Work
	event                 backend.Event
	// next follows it in the device's stream.
	next *Work
	// began and finishedAt are for traces.
	began      int64
	finishedAt atomic.Int64

	// started says that the work may have touched its buffers.
	started atomic.Bool
	// reported says that the program learns of its error without Synchronize.
	reported atomic.Bool
	progress atomic.Uint32
	err      atomic.Pointer[error]

	changed atomic.Pointer[chan struct{}] // made by a waiter, closed by advance
}

// Wait returns when the operation is done. If ctx ends first, the operation
// runs on, its buffers stay in use, and Wait may be called again.
func (k *Work) Wait(ctx context.Context) error {
	if !k.await(done, ctx.Done(), k.comm.failed) {
		if err := k.comm.Err(); err != nil && !k.started.Load() {
			// It waits behind another communicator's work, and will never start.
			k.reported.Store(true)
			k.comm.world.blame(err)
			return k.comm.world.describe(k.name, err)
		}
		if !k.await(done, ctx.Done(), nil) {
			return k.comm.world.describe("waiting for "+k.name, context.Cause(ctx))
		}
	}
	return k.report()
}

func (k *Work) report() error {
	err := k.Err()
	if err != nil {
		k.reported.Store(true)
	}
	return err
}

// Poll reports, without blocking, whether the operation is done, and if so its error.
func (k *Work) Poll() (finished bool, err error) {
	k.reap()
	if !k.reached(done) {
		return false, nil
	}
	return true, k.report()
}

// Err returns the error that is known so far. Bad arguments show at once, and
// on a [Comm.DeviceStream] so does any failure to enqueue.
func (k *Work) Err() error {
	if err := k.err.Load(); err != nil {
		return *err
	}
	return nil
}

// setErr keeps the first error, also for Synchronize.
func (k *Work) setErr(err error) {
	if k.err.CompareAndSwap(nil, &err) {
		k.stream.noteFailure(k)
	}
}

// reached is true for a nil work.
func (k *Work) reached(p progress) bool { return k == nil || progress(k.progress.Load()) >= p }

// needs returns how far earlier must have come before k can be executed.
func (k *Work) needs(earlier *Work) progress {
	if k.onDevice && earlier.onDevice {
		return submitted
	}
	return done
}

func (k *Work) advance(p progress) {
	k.progress.Store(uint32(p))
	if k.changed.Load() != nil {
		if changed := k.changed.Swap(nil); changed != nil {
			close(*changed)
		}
	}
}

// await reports whether the work came as far as p before either channel was closed.
func (k *Work) await(p progress, cancel, failed <-chan struct{}) bool {
	var pause backoff
	for !k.reached(p) {
		if k.reached(submitted) {
			k.reap()
			if k.reached(p) {
				break
			}
			if isClosed(cancel) || isClosed(failed) {
				return false
			}
			pause.wait(k.comm.world)
			continue
		}
		select {
		case <-k.nextChange(min(p, submitted)):
		case <-cancel:
			return k.reached(p)
		case <-failed:
			return k.reached(p)
		}
	}
	return true
}

var alreadyClosed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// nextChange returns a channel that is closed at the next advance, or sooner. It is closed now if the work has
// reached p.
func (k *Work) nextChange(p progress) <-chan struct{} {
	changed := k.changed.Load()
	if changed == nil {
		changed = new(make(chan struct{}))
		if !k.changed.CompareAndSwap(nil, changed) {
			return alreadyClosed // another waiter was first, and the caller asks again
		}
	}
	// An advance that this misses finds the channel.
	if k.reached(p) {
		return alreadyClosed
	}
	return *changed
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// backoff paces the polling of a device: flat out at first, then with naps that
// add about 2% to the time waited.
type backoff struct {
	since time.Time
	polls int
}

func (b *backoff) wait(w *world) {
	const hotPolls, busyFor, longestNap = 256, 2 * time.Millisecond, time.Millisecond
	ownCore := w.member.Patience.Spins > 0
	b.polls++
	if b.polls == 1 {
		b.since = time.Now()
	}
	if ownCore && b.polls < hotPolls {
		return
	}
	if b.polls%16 == 0 {
		runtime.Gosched()
	}
	if waited := time.Since(b.since); waited < busyFor && (ownCore || b.polls < hotPolls) {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // cannot fail
	} else {
		// time.Sleep would round up to a millisecond.
		nap := unix.NsecToTimespec(int64(min(waited/50, longestNap)))
		_ = unix.Nanosleep(&nap, nil) // a short nap does no harm
	}
}
