package gpu

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Capabilities lists the optional kinds that [Session.Submit] takes.
var Capabilities = []backend.Capability{
	{Kind: backend.Signal}, {Kind: backend.Await}, {Kind: backend.Export}, {Kind: backend.Import}, {Kind: backend.Unimport},
}

// Session is the device half of a backend.Session: all but Join, Leave and
// communication. A backend embeds it, and hands it the kinds from Copy on.
type Session struct {
	Device *Device
	cause  atomic.Pointer[error]

	// closing keeps Close from freeing what Poll is looking at.
	closing sync.RWMutex

	mu      sync.Mutex
	streams []Stream
	events  []Event
	memory  map[uint64]bool
	imports map[uint64]int
	// releases waits for the streams to be idle: the runtime would wait for
	// them itself, and they may be waiting for what the caller does next.
	releases []func() error
	bounces  map[Stream][]byte
	words    wordSet
}

// NewSession serves one rank on the device.
func NewSession(device *Device) *Session {
	return &Session{Device: device, memory: map[uint64]bool{}, imports: map[uint64]int{}, bounces: map[Stream][]byte{}}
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
	addr, err := s.Device.Alloc(size)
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
		return fmt.Errorf("gpu: free %#x: not an allocation of this session", addr)
	}
	return s.Release(func() error { return s.Device.Free(addr) })
}

// Release runs a call that waits for the whole device, such as Device.Unimport,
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

// idle needs s.mu. A stream that has failed has nothing left to wait for.
func (s *Session) idle() bool {
	for _, stream := range s.streams {
		if idle, err := s.Device.Idle(stream); !idle && (err == nil || errors.Is(err, backend.ErrCapturing)) {
			return false
		}
	}
	return true
}

// NewStream implements backend.Session.
func (s *Session) NewStream(config backend.StreamConfig) (stream Stream, err error) {
	if !config.Default {
		if stream, err = s.Device.NewStream(config.HighPriority); err != nil {
			return 0, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams = append(s.streams, stream)
	return stream, nil
}

// NewEvent implements backend.Session.
func (s *Session) NewEvent() (Event, error) {
	event, err := s.Device.NewEvent()
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events = append(s.events, event)
	}
	return event, err
}

// Poll implements backend.Session. It never reports an event that only an abort let through.
func (s *Session) Poll(event Event) (bool, error) {
	s.closing.RLock()
	defer s.closing.RUnlock()
	if err := s.Err(); err != nil {
		return false, err
	}
	reached, err := s.Device.Reached(event)
	if cause := s.Err(); cause != nil {
		return false, cause
	}
	return reached, err
}

// Submit takes Copy, Record, Wait and the kinds in [Capabilities].
func (s *Session) Submit(op *backend.Op) error {
	if err := s.Err(); err != nil {
		return err
	}
	d, stream := s.Device, C.gpu_handle(op.Stream)
	switch op.Kind {
	case backend.Copy:
		return s.copy(op.Stream, op.Dst, op.Src)
	case backend.Record:
		return d.check("record an event", C.gpu_record_uncaptured(&d.c, C.gpu_handle(op.Event), stream))
	case backend.Wait:
		code := C.gpu_wait_uncaptured(&d.c, stream, C.gpu_handle(op.Event))
		if code == C.GPU_CAPTURING {
			return s.Until(func() (bool, error) { return s.Poll(op.Event) })
		}
		return d.check("make a stream wait", code)
	case backend.Signal:
		return s.signal(op)
	case backend.Await:
		return s.await(op)
	case backend.Export:
		return s.export(op)
	case backend.Import:
		return s.importMemory(op)
	case backend.Unimport:
		return s.unimport(op.Dst.Addr)
	}
	return fmt.Errorf("%w: the device layer has no %s", backend.ErrRefused, op.Kind)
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

// Abort makes later calls return cause, and releases the streams that Await holds.
func (s *Session) Abort(cause error) {
	s.cause.CompareAndSwap(nil, &cause)
	s.words.release()
}

var errClosed = errors.New("gpu: the session is closed")

// Drain aborts the session and reports whether its streams emptied within two
// seconds. If not, calls that wait for the device might never return.
func (s *Session) Drain() bool {
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(time.Millisecond) {
		s.Abort(errClosed) // each round, since a peer's late Signal can lower a word again
		s.mu.Lock()
		idle := s.idle()
		s.mu.Unlock()
		if idle || time.Now().After(deadline) {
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
	d := s.Device
	errs := []error{s.words.close(d)}
	for _, release := range s.releases {
		errs = append(errs, release())
	}
	for base, count := range s.imports {
		for range count {
			errs = append(errs, d.Unimport(base))
		}
	}
	for addr := range s.memory {
		errs = append(errs, d.Free(addr))
	}
	for _, bounce := range s.bounces {
		errs = append(errs, s.freeBounce(bounce))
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
	clear(s.imports)
	clear(s.memory)
	clear(s.bounces)
	return errors.Join(errs...)
}
