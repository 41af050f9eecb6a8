// Package basesession is the device half of a backend.Session over any vendor's
// runtime: memory, streams, events and copies, abort and close.
package basesession

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Driver is one device of a vendor's runtime. Any goroutine may call it.
// Idle, Record and Wait answer backend.ErrCapturing for a stream under capture.
type Driver interface {
	Alloc(size int) (uint64, error)
	// Free and FreePinned may wait for all work on the device.
	Free(addr uint64) error
	AllocPinned(size int) ([]byte, error)
	FreePinned(memory []byte) error

	// NewStream returns 0 for the default stream, which is never destroyed.
	NewStream(config backend.StreamConfig) (backend.Stream, error)
	DestroyStream(stream backend.Stream) error
	Idle(stream backend.Stream) (bool, error)

	NewEvent() (backend.Event, error)
	DestroyEvent(event backend.Event) error
	Record(stream backend.Stream, event backend.Event) error
	Wait(stream backend.Stream, event backend.Event) error
	Reached(event backend.Event) (bool, error)

	// Copy enqueues a copy. Host memory need be pinned only if the other side
	// is on the device and the stream is busy.
	Copy(stream backend.Stream, dst, src backend.Buffer) error
	// Unblock makes the streams run dry as far as the runtime allows.
	Unblock(streams []backend.Stream)
}

// Session is all of a backend.Session but Join, Leave and communication.
type Session struct {
	driver Driver
	cause  atomic.Pointer[error]

	// closing keeps Close from freeing what Poll is looking at.
	closing sync.RWMutex

	mu      sync.Mutex
	streams []backend.Stream
	events  []backend.Event
	memory  map[uint64]bool
	// releases waits for the streams to be idle: the runtime would wait for
	// them itself, and they may be waiting for what the caller does next.
	releases []func() error
	bounces  map[backend.Stream][]byte
}

// NewSession serves one rank on the device.
func NewSession(driver Driver) *Session {
	return &Session{driver: driver, memory: map[uint64]bool{}, bounces: map[backend.Stream][]byte{}}
}

// Err returns the cause of the first Abort, or nil.
func (s *Session) Err() error {
	if cause := s.cause.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Alloc implements backend.Session.
func (s *Session) Alloc(size int) (uint64, error) {
	if err := errors.Join(s.Err(), s.releaseIfIdle()); err != nil {
		return 0, err
	}
	addr, err := s.driver.Alloc(size)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.memory[addr] = true
	}
	return addr, err
}

// Free implements backend.Session. While the session's streams are busy it
// leaves the memory to a later Alloc, Free or Close.
func (s *Session) Free(addr uint64) error {
	s.mu.Lock()
	known := s.memory[addr]
	delete(s.memory, addr)
	s.mu.Unlock()
	if !known {
		return fmt.Errorf("free %#x: not an allocation of this session", addr)
	}
	return s.Release(func() error { return s.driver.Free(addr) })
}

// Release runs a call that waits for the whole device, such as unmapping memory,
// now if the session's streams are idle, and else when they next are.
func (s *Session) Release(release func() error) error {
	s.mu.Lock()
	s.releases = append(s.releases, release)
	s.mu.Unlock()
	return s.releaseIfIdle()
}

func (s *Session) releaseIfIdle() error {
	s.mu.Lock()
	var due []func() error
	if len(s.releases) > 0 && s.idle() {
		due, s.releases = s.releases, nil
	}
	s.mu.Unlock()
	var err error
	for _, release := range due {
		err = errors.Join(err, release())
	}
	return err
}

// Idle reports whether the streams from NewStream have finished their work.
func (s *Session) Idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.idle()
}

// idle needs s.mu. A stream that has failed has nothing left to wait for.
func (s *Session) idle() bool {
	for _, stream := range s.streams {
		if idle, err := s.driver.Idle(stream); !idle && (err == nil || errors.Is(err, backend.ErrCapturing)) {
			return false
		}
	}
	return true
}

// NewStream implements backend.Session.
func (s *Session) NewStream(config backend.StreamConfig) (backend.Stream, error) {
	stream, err := s.driver.NewStream(config)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.streams = append(s.streams, stream)
	}
	return stream, err
}

// NewEvent implements backend.Session.
func (s *Session) NewEvent() (backend.Event, error) {
	event, err := s.driver.NewEvent()
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events = append(s.events, event)
	}
	return event, err
}

// Poll implements backend.Session. It never reports an event that only an abort let through.
func (s *Session) Poll(event backend.Event) (bool, error) {
	s.closing.RLock()
	defer s.closing.RUnlock()
	if err := s.Err(); err != nil {
		return false, err
	}
	reached, err := s.driver.Reached(event)
	if cause := s.Err(); cause != nil {
		return false, cause
	}
	return reached, err
}

// Submit takes Copy, Record and Wait.
func (s *Session) Submit(op *backend.Op) error {
	if err := s.Err(); err != nil {
		return err
	}
	switch op.Kind {
	case backend.Copy:
		return s.copy(op.Stream, op.Dst, op.Src)
	case backend.Record:
		return s.driver.Record(op.Stream, op.Event)
	case backend.Wait:
		if err := s.driver.Wait(op.Stream, op.Event); !errors.Is(err, backend.ErrCapturing) {
			return err
		}
		return s.Until(func() (bool, error) { return s.Poll(op.Event) })
	}
	return fmt.Errorf("%w: the backend does not declare %s", backend.ErrRefused, op.Kind)
}

// Until polls until done says so or fails, or the session is aborted.
func (s *Session) Until(done func() (bool, error)) error {
	const spinFor, longestNap = 200 * time.Microsecond, time.Millisecond
	for start := time.Now(); ; {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := s.Err(); err != nil {
			return err
		}
		if waited := time.Since(start); waited > spinFor {
			time.Sleep(min(waited/16, longestNap))
		}
	}
}

// Abort makes later calls return cause, and unblocks the streams.
func (s *Session) Abort(cause error) {
	s.cause.CompareAndSwap(nil, &cause)
	s.mu.Lock()
	streams := slices.Clone(s.streams)
	s.mu.Unlock()
	s.driver.Unblock(streams)
}

var errClosed = errors.New("the session is closed")

// Drain aborts the session and reports whether its streams emptied within two
// seconds. If not, calls that wait for the device might never return.
func (s *Session) Drain() bool {
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(time.Millisecond) {
		s.Abort(errClosed) // each round, since a peer's late store can block a stream again
		if idle := s.Idle(); idle || time.Now().After(deadline) {
			return idle
		}
	}
}

// Close implements backend.Session. If the streams do not drain, it leaves everything to the process's exit.
func (s *Session) Close() error {
	if !s.Drain() {
		return nil
	}
	s.closing.Lock()
	defer s.closing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.driver
	var errs []error
	for _, release := range s.releases {
		errs = append(errs, release())
	}
	for addr := range s.memory {
		errs = append(errs, d.Free(addr))
	}
	for _, bounce := range s.bounces {
		errs = append(errs, d.FreePinned(bounce))
	}
	for _, event := range s.events {
		errs = append(errs, d.DestroyEvent(event))
	}
	for _, stream := range s.streams {
		if stream != 0 {
			errs = append(errs, d.DestroyStream(stream))
		}
	}
	s.streams, s.events, s.releases = nil, nil, nil
	clear(s.memory)
	clear(s.bounces)
	return errors.Join(errs...)
}
