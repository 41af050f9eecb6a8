package ccl

import (
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi/oplog"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	// The supervisor polls the device each reapEvery, and goes on for lingerFor
	// after the last work, since waking it would slow the next call. So does each
	// poll, which takes the driver's locks and the works' cache lines from the program.
	reapEvery = 20 * time.Millisecond
	lingerFor = 200 * time.Millisecond
	// A trace needs finer end times, and is sent each flushEvery.
	tracedReapEvery = 20 * time.Microsecond
	flushEvery      = 200 * time.Millisecond
	// departureGrace is how long a work may outlast a member of which it is unknown whether it did its part.
	departureGrace = 10 * time.Second
	// noticeDelay is how long a vendor's error waits for the agent to name the rank behind it.
	noticeDelay = 250 * time.Millisecond
)

// supervisor finishes the device works that nobody waits for. It also ends the
// waits of a vendor's backend, which unlike shm does not hear of aborts and departures.
type supervisor struct {
	news, stop, stopped chan struct{}
	watch               backend.Watch
	// polling is guarded by world.mu.
	polling bool
	// suspects holds since when each work has waited for a rank that has left.
	suspects map[*Work]time.Time
}

func (s *supervisor) wake() {
	select {
	case s.news <- struct{}{}:
	default:
	}
}

func (w *world) startSupervisor() {
	s := &w.supervisor
	s.news, s.stop, s.stopped = make(chan struct{}, 1), make(chan struct{}), make(chan struct{})
	s.watch = w.member.Watch(0, s.wake)
	go w.superviseAll()
}

func (w *world) stopSupervisor() {
	if s := &w.supervisor; s.stop != nil {
		close(s.stop)
		<-s.stopped
		s.watch.Stop()
	}
}

// supervise adds a work of the vendor's backend. The caller holds world.mu.
func (w *world) supervise(k *Work) {
	w.supervised = append(w.supervised, k)
	k.place = int32(len(w.supervised))
	if !w.supervisor.polling {
		w.supervisor.polling = true
		w.supervisor.wake()
	}
}

// unsupervise undoes supervise, if that was called. The caller holds world.mu.
func (w *world) unsupervise(k *Work) {
	if last := len(w.supervised) - 1; k.place > 0 {
		moved := w.supervised[last]
		w.supervised[k.place-1], moved.place = moved, k.place
		w.supervised[last], w.supervised, k.place = nil, w.supervised[:last], 0
	}
}

func (w *world) superviseAll() {
	s := &w.supervisor
	defer close(s.stopped)
	var flush <-chan time.Time
	if w.member.Trace {
		ticker := time.NewTicker(flushEvery)
		defer ticker.Stop()
		flush = ticker.C
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	lastBusy := time.Now()
	for {
		select {
		case <-s.stop:
			return
		case <-s.news:
		case <-timer.C:
		case <-flush:
			w.timeline.flush()
		}
		w.reapAll()
		w.passOnAborts()
		w.checkDepartures()

		w.mu.Lock()
		busy := len(w.supervised) > 0
		if busy {
			lastBusy = time.Now()
		}
		s.polling = s.polling && time.Since(lastBusy) < lingerFor
		polling := s.polling
		w.mu.Unlock()
		if polling && w.member.Trace {
			nap := unix.NsecToTimespec(int64(tracedReapEvery))
			_ = unix.Nanosleep(&nap, nil) // a short nap does no harm
			s.wake()
		} else if polling {
			timer.Reset(reapEvery)
		}
	}
}

// reapAll finishes every work that the device has finished.
func (w *world) reapAll() {
	var streams []*stream
	w.mu.Lock()
	if len(w.supervised) > 0 {
		// A done tail does not mean an empty stream: a captured work is done at once.
		streams = slices.Collect(maps.Values(w.streams))
	}
	w.mu.Unlock()
	for _, s := range streams {
		// The newest work, if it is done, saves asking for each of the others.
		if _, newest := s.inFlightEnds(); newest != nil {
			newest.reap()
		}
		for oldest, _ := s.inFlightEnds(); oldest != nil; oldest, _ = s.inFlightEnds() {
			oldest.reap()
			if !oldest.reached(done) {
				break
			}
		}
	}
}

// passOnAborts wakes the waiters of failed communicators. A vendor's library
// can only be aborted whole, so its unfinished communication takes the world down.
func (w *world) passOnAborts() {
	if cause := w.supervisor.watch.Aborted(); cause != nil {
		for _, e := range w.engines() {
			e.abort(cause)
		}
	}
	for _, c := range w.openComms() {
		if cause := c.watch.Aborted(); cause != nil {
			c.markFailed()
			if w.chosen.err() == nil && w.communicatingOnDevice(c) {
				_ = w.failDevice("", cause) // its works report it
			}
		}
	}
}

func (w *world) communicatingOnDevice(c *Comm) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, k := range w.supervised {
		if k.comm == c && k.started.Load() && k.Err() == nil && len(k.task.records) > 0 {
			return true
		}
	}
	return false
}

// failDevice aborts the job's backend and the world because call met err, and returns the first cause.
func (w *world) failDevice(call string, err error) error {
	if w.chosen.err() != nil {
		return w.chosen.err()
	}
	if _, named := errors.AsType[*backend.RankError](err); !named {
		err = w.withCulprit(err)
	}
	cause := w.explain(call, err)
	w.member.Abort(0, cause.Culprit, cause.Message)
	w.chosen.abort(err)
	return w.chosen.err()
}

// withCulprit adds the rank behind a vendor's error, which may only say that a connection broke.
func (w *world) withCulprit(err error) error {
	watch := w.supervisor.watch
	deadline := time.Now().Add(noticeDelay)
	for ; w.member.Client != nil && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if cause := watch.Aborted(); cause != nil {
			return errors.Join(cause, err)
		}
		for rank := 0; rank < w.member.Env.Size && watch.AnyLeft(); rank++ {
			if cause := watch.Left(rank); cause != nil {
				return errors.Join(cause, err)
			}
		}
	}
	return err
}

// checkDepartures fails the backend if a work waits for a rank that has left.
func (w *world) checkDepartures() {
	if w.chosen.err() != nil || !slices.ContainsFunc(w.openComms(), func(c *Comm) bool { return c.watch.AnyLeft() }) {
		return
	}
	s := &w.supervisor
	suspects, recent := map[*Work]time.Time{}, map[int][]oplog.Entry{}
	var failure error
	w.mu.Lock()
	for _, k := range w.supervised {
		cause, certain := k.deserter(recent)
		if cause == nil {
			continue
		}
		suspects[k] = s.suspects[k]
		if suspects[k].IsZero() {
			suspects[k] = time.Now()
		}
		if certain || time.Since(suspects[k]) > departureGrace {
			failure = cause
		}
	}
	w.mu.Unlock()
	s.suspects = suspects
	if failure != nil {
		_ = w.failDevice("", failure) // the works report it
	}
}

// deserter returns the departure of a rank that k needs and that is not known to
// have done its part, and whether it is known not to have. The caller holds world.mu.
func (k *Work) deserter(recent map[int][]oplog.Entry) (cause error, certain bool) {
	c := k.comm
	if !c.watch.AnyLeft() || !k.started.Load() || k.Err() != nil {
		return nil, false
	}
	self := c.world.member.Env.Rank
	for _, mine := range k.task.records {
		needed := c.group.Members
		if mine.Kind == backend.Batch {
			needed = []int{int(mine.Peer)}
		}
		for _, rank := range needed {
			left := c.watch.Left(rank)
			if left == nil {
				continue
			}
			if _, read := recent[rank]; !read {
				recent[rank] = c.world.member.Recent(rank)
			}
			did, known := didItsPart(recent[rank], mine, self)
			if !did && known {
				return left, true
			} else if !did {
				cause = left
			}
		}
	}
	return cause, false
}

// didItsPart looks in a departed rank's records, nil if it was on another node, for the counterpart of mine.
func didItsPart(theirs []oplog.Entry, mine oplog.Record, self int) (did, known bool) {
	for _, e := range slices.Backward(theirs) {
		transfer := e.Kind == backend.Batch
		if e.Comm == mine.Comm && transfer == (mine.Kind == backend.Batch) &&
			(!transfer || e.Send != mine.Send && int(e.Peer) == self) {
			// A pending record may have finished on the device unnoticed. A batch's later transfers have no records.
			return e.Seq >= mine.Seq && !e.Pending, e.Seq < mine.Seq && !transfer
		}
	}
	return false, theirs != nil && len(theirs) < publishedTransfers
}
