package ccl

import (
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// engine is an open backend.
type engine struct {
	backend.Description
	session backend.Session
	// inPlugin says that the session runs in another process.
	inPlugin bool
	device   int

	// submitMu orders an asynchronous session's Submit calls. It may be held
	// while the vendor's library waits for peers, so nothing else may need it.
	submitMu sync.Mutex
	// eventOp is reused, under submitMu, for Record and Wait.
	eventOp backend.Op
	// defaultEnd, under submitMu, is the event that marks the default stream for the policy's streams.
	defaultEnd    backend.Event
	hasDefaultEnd bool

	// readyEvents, under submitMu, is a supply that needs no other lock.
	readyEvents []backend.Event
	eventMu     sync.Mutex
	events      []backend.Event

	// closeMu keeps Close from calls that hold no communicator.
	closeMu sync.RWMutex
	closed  bool

	failure atomic.Pointer[error]
}

// complete reports whether no collective needs a fallback. Barrier has none: shm serves it.
func (e *engine) complete() bool {
	for kind := backend.AllReduce; kind <= backend.AllToAllV; kind++ {
		for t := Int8; t <= Float64; t++ {
			for r := Sum; r <= Avg; r++ {
				if !e.Supports(kind, t, r) {
					return false
				}
			}
		}
	}
	return true
}

// needsRank returns an error unless the backend has streams and runs inside the rank.
func (e *engine) needsRank(what string) error {
	switch {
	case !e.DeviceMemory:
		return refusedf("%s needs a device, and backend %s has none: choose another with --backend", what, e.Name)
	case e.inPlugin:
		return refusedf("%s needs rank placement, and backend %s runs in a plugin process: "+
			"import the backend's package (for gorun's own, github.com/gorun-hpc/gorun/plugins/%[2]s) "+
			"and leave out --placement plugin", what, e.Name)
	}
	return nil
}

// takeEvent needs submitMu.
func (e *engine) takeEvent() (backend.Event, error) {
	if len(e.readyEvents) == 0 {
		e.eventMu.Lock()
		e.readyEvents, e.events = e.events, e.readyEvents
		e.eventMu.Unlock()
	}
	last := len(e.readyEvents) - 1
	if last < 0 {
		return e.session.NewEvent()
	}
	event := e.readyEvents[last]
	e.readyEvents = e.readyEvents[:last]
	return event, nil
}

func (e *engine) giveEvent(event backend.Event) {
	e.eventMu.Lock()
	defer e.eventMu.Unlock()
	e.events = append(e.events, event)
}

func (e *engine) poll(event backend.Event) (bool, error) {
	e.closeMu.RLock()
	defer e.closeMu.RUnlock()
	if e.closed {
		return false, ErrClosed
	}
	reached, err := e.session.Poll(event)
	// An abort releases the streams, so an event that is reached after it proves nothing.
	if failure := e.err(); failure != nil {
		return false, failure
	}
	return reached, err
}

func (e *engine) free(addr uint64) error {
	e.closeMu.RLock()
	defer e.closeMu.RUnlock()
	if e.closed {
		return nil // Close has freed it
	}
	return e.unlessFailed(e.session.Free(addr))
}

// unlessFailed drops an error from freeing once the session has failed: that has been reported, and Close frees all.
func (e *engine) unlessFailed(err error) error {
	if e.err() != nil {
		return nil
	}
	return err
}

func (e *engine) err() error {
	if failure := e.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// abort ends the session's work. The first cause stands.
func (e *engine) abort(cause error) {
	e.closeMu.RLock()
	defer e.closeMu.RUnlock()
	if e.failure.CompareAndSwap(nil, &cause) && !e.closed {
		e.session.Abort(cause)
	}
}

func (e *engine) close() error {
	e.closeMu.Lock()
	defer e.closeMu.Unlock()
	e.closed = true
	return e.unlessFailed(e.session.Close())
}
