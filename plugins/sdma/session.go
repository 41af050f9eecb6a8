package sdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// session serves one rank.
type session struct {
	*cudahip.Session
	config   backend.Config
	settings settings
	// ctx ends with an abort.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// alarm and lanes are all that Poll and Abort use, since Submit may hold mu for long.
	alarm atomic.Pointer[alarm]
	lanes laneSet

	// mu guards the rest, and everything that hangs from it.
	mu      sync.Mutex
	memory  *memory
	reducer *reducer
	comms   map[backend.Comm]*comm
	joined  backend.Comm
	helpers map[cudahip.Stream][]helper
	scratch scratchSet
	// retired holds calls that wait for the whole device, and so must wait for tidy.
	retired []func() error
}

func newSession(base *cudahip.Session, config backend.Config, settings settings) *session {
	s := &session{
		Session: base, config: config, settings: settings,
		memory: &memory{device: base.Device, rank: config.Rank, imports: map[remoteBlock]uint64{}},
		comms:  map[backend.Comm]*comm{}, helpers: map[cudahip.Stream][]helper{}, scratch: scratchSet{},
	}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	return s
}

// prepare does what all communicators need. It runs before the first wait is
// enqueued, because some of that may wait for the whole device.
func (s *session) prepare(ctx context.Context) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.alarm.Load() != nil {
		return nil
	}
	if err := reserveStreams(s.Device); err != nil {
		return err
	}
	if s.reducer, err = loadReducer(s.Device); err != nil {
		return err
	}
	if err := s.memory.share(ctx, s.config); err != nil {
		return err
	}
	alarm, err := openAlarm(ctx, s.config)
	s.alarm.Store(alarm)
	return err
}

// failure returns the cause of an abort, here or on a rank that left work with this one unfinished.
func (s *session) failure() error {
	if err := s.Err(); err != nil {
		return err
	}
	return s.alarm.Load().heard()
}

// Poll never reports an event that a peer's abort let through.
func (s *session) Poll(event backend.Event) (bool, error) {
	reached, err := s.Session.Poll(event)
	if err == nil {
		err = s.failure()
	}
	return reached && err == nil, err
}

func (s *session) Submit(op *backend.Op) error {
	if op.Kind > backend.Batch {
		return s.Session.Submit(op)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.failure(); err != nil {
		return err
	}
	c := s.comms[op.Comm]
	if c == nil {
		return fmt.Errorf("%w: sdma has no communicator %d", backend.ErrRefused, op.Comm)
	}
	defer s.Device.Leave(s.Device.Enter())
	capture, err := s.Device.CaptureID(op.Stream)
	if capture != 0 && s.Device.Runtime.Platform == cudahip.HIP {
		return fmt.Errorf("%w: HIP leaves stream waits out of a graph, so a replay would not wait for the peers: "+
			"run this operation outside the capture, or use --backend nccl", backend.ErrRefused)
	}
	if err == nil && capture == 0 {
		err = s.tidy()
	}
	if err == nil {
		err = c.submit(op, place{op.Stream, capture})
	}
	if err != nil {
		// An abort explains more than the failure that follows from it.
		err = cmp.Or(s.failure(), fmt.Errorf("sdma: %s: %w", op.Kind, err))
		s.alarm.Load().raise(c.team.members, err)
		s.Abort(err)
	}
	return err
}

// Alloc waits a little for memory that is freed, but that a peer still maps or that tidy could not yet release.
func (s *session) Alloc(size int) (uint64, error) {
	for deadline := time.Now().Add(5 * time.Second); ; time.Sleep(time.Millisecond) {
		addr, held, err := s.tryAlloc(size)
		if err == nil || held == 0 || s.Err() != nil {
			return addr, err
		}
		if time.Now().After(deadline) {
			return 0, fmt.Errorf("%w; %d freed bytes return once every rank has called gorun with no operation pending",
				err, held)
		}
	}
}

func (s *session) tryAlloc(size int) (addr uint64, held int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.Err(); err != nil {
		return 0, 0, err
	}
	if err := s.tidy(); err != nil {
		return 0, 0, err
	}
	b, err := s.memory.alloc(size)
	if err != nil {
		return 0, s.memory.freedBytes(), err
	}
	return b.addr, 0, nil
}

func (s *session) Free(addr uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.memory.find(addr)
	if b == nil || b.addr != addr {
		return fmt.Errorf("sdma: free %#x: not an allocation of this session", addr)
	}
	s.memory.free(b)
	return s.tidy()
}

// tidy releases what is retired, if nothing is pending. The runtime would wait
// for pending work, which may be waiting for what the program does next.
func (s *session) tidy() error {
	if len(s.retired) == 0 && !s.memory.untidy() || !s.lanes.idle() || !s.Idle() {
		return nil
	}
	return s.releaseRetired()
}

func (s *session) releaseRetired() (err error) {
	for _, release := range s.retired {
		err = errors.Join(err, release())
	}
	s.retired = nil
	return errors.Join(err, s.memory.sweep())
}

func (s *session) retire(release func() error) { s.retired = append(s.retired, release) }

func (s *session) Abort(cause error) {
	s.Session.Abort(cause)
	s.cancel(cause)
	s.lanes.startReleasing(func(members []int) { s.alarm.Load().raise(members, s.Err()) })
}

var errClosed = errors.New("the sdma session is closed")

// Close leaves everything to the process's exit if the streams do not drain.
func (s *session) Close() error {
	s.Abort(errClosed)
	defer s.lanes.stopped.Store(true)
	if !s.Drain() {
		s.Abandon()
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.comms {
		s.leave(id)
	}
	err := errors.Join(s.releaseRetired(), s.memory.close(), s.reducer.close())
	s.reducer = nil
	s.alarm.Load().close()
	return errors.Join(err, s.Session.Close())
}
