package ccl

import (
	"fmt"
	"maps"
	"slices"
	"sync"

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
	s.oldest, k.next = k.next, nil
	if s.oldest == nil {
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
	s.failed = slices.DeleteFunc(s.failed, func(k *Work) bool { return k.reported.Load() })
	if len(s.failed) < kept {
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
	if s := w.streams[key]; s != nil {
		return s
	}
	if len(w.streams) > idleCallerStreams {
		maps.DeleteFunc(w.streams, func(key streamKey, s *stream) bool {
			return key.kind == callers && s.tail.reached(done)
		})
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
