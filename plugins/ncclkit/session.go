package ncclkit

// #include "calls.h"
import "C"

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/internal/device/basesession"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	// retireLimit bounds the wait for the library to free communicators. NCCL waits for
	// graphs that still hold one, and on some transports for peers.
	retireLimit = 3 * time.Second
	// blameDelay is how long a broken connection goes unreported. If a peer
	// died, gorun aborts the session meanwhile, and its cause names the peer.
	blameDelay = time.Second
	// stuckDelay is how long an abort waits for a blocking call to leave the library.
	stuckDelay = 500 * time.Millisecond
	// pollsPerCheck spaces out the questions for background errors.
	pollsPerCheck = 32
)

type session struct {
	Device
	lib    *Library
	config backend.Config
	// alive ends at Abort and Close.
	alive context.Context
	end   context.CancelCauseFunc

	mu       sync.RWMutex
	comms    map[backend.Comm]*communicator
	lastComm backend.Comm

	retiring atomic.Int32
	polls    atomic.Uint32
	fault    atomic.Pointer[fault]
	// callerStreams says that there may be work on streams which Idle does not see.
	callerStreams atomic.Bool
}

// NewSession serves one rank with the library, on a device that the session then owns.
func (l *Library) NewSession(config backend.Config, device Device) backend.Session {
	s := &session{Device: device, lib: l, config: config, comms: map[backend.Comm]*communicator{}}
	s.alive, s.end = context.WithCancelCause(context.Background())
	return s
}

type communicator struct {
	// mu is held from a call until the library has finished it, or it is left behind. It guards retired.
	mu      sync.Mutex
	retired bool
	// handle is 0 before the library has created the communicator, and once it is being freed.
	handle atomic.Uint64
	// created is where the library puts the handle. It may look there again in the background.
	created uint64
	// thread makes all calls for the communicator. It is nil if any thread may, and none blocks.
	thread *basesession.Thread
	rank   int
	// token is the byte that a barrier reduces.
	token uint64
}

// call runs work on the communicator's thread, with the device current. If the library
// blocks, call leaves work behind when ctx ends, so work must then own all that it uses.
func (s *session) call(ctx context.Context, c *communicator, work func() error) error {
	if s.lib.table.NonBlocking {
		ctx = context.Background()
	}
	return c.thread.Run(ctx, func() error {
		defer s.Enter()()
		return work()
	})
}

// fault is an error from the library, and when to report it.
type fault struct {
	err error
	due time.Time
}

func (s *session) Join(ctx context.Context, group backend.Group) (backend.Comm, error) {
	s.awaitRetired(ctx) // or a loop of splits would outrun the freeing
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.alive, func() { cancel(context.Cause(s.alive)) })()
	var id C.any_id
	err := basesession.ShareID(ctx, s.config.Host, "nccl", group, &id, func() error {
		defer s.Enter()()
		return s.lib.check("make a communicator's id", C.nccl_any_unique_id(s.lib.f, &id))
	})
	if err != nil {
		return 0, err
	}
	c := &communicator{rank: group.Rank}
	if c.token, err = s.Alloc(1); err != nil {
		return 0, err
	}
	if s.lib.release.OneThread || !s.lib.table.NonBlocking {
		c.thread = basesession.StartThread()
	}
	c.mu.Lock()
	s.mu.Lock()
	s.lastComm++
	name := s.lastComm
	s.comms[name] = c
	s.mu.Unlock()

	size := len(group.Members)
	err = s.call(ctx, c, func() error {
		code := s.lib.create(&c.created, &id, size, c.rank, s.config.Device)
		c.handle.Store(c.created)
		return s.settle(ctx, c, "create a communicator", code)
	})
	c.mu.Unlock()
	if err != nil {
		s.retire(name, true)
		return 0, errors.Join(err, s.Free(c.token))
	}
	return name, nil
}

// find returns an open communicator, or nil.
func (s *session) find(name backend.Comm) *communicator {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.comms[name]
}

// settle waits until the library has finished the call that returned code. Only then is its work on the stream.
func (s *session) settle(ctx context.Context, c *communicator, step string, code C.int) error {
	if code == 0 {
		return s.Err()
	}
	return s.Until(func() (bool, error) {
		if s.lib.inProgress(code) {
			code = s.lib.state(c.handle.Load())
		}
		if code == 0 || s.lib.inProgress(code) {
			return code == 0, context.Cause(ctx)
		}
		return false, s.report(step, code)
	})
}

// report returns the session's first error from the library, or nil while it is not yet due.
func (s *session) report(step string, code C.int) error {
	if s.fault.Load() == nil {
		f := &fault{s.lib.check(step, code), time.Now()}
		if slices.Contains(s.lib.table.PeerErrors, int(code)) {
			f.due = f.due.Add(blameDelay)
		}
		s.fault.CompareAndSwap(nil, f)
	}
	return s.dueFault()
}

func (s *session) dueFault() error {
	if f := s.fault.Load(); f != nil && !time.Now().Before(f.due) {
		return f.err
	}
	return nil
}

func (s *session) Poll(event backend.Event) (bool, error) {
	reached, err := s.Device.Poll(event)
	if err != nil {
		return false, err
	}
	if !reached && s.polls.Add(1)%pollsPerCheck == 0 {
		s.lookForFaults()
	}
	if s.fault.Load() != nil {
		return false, s.dueFault()
	}
	return reached, nil
}

func (s *session) lookForFaults() {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, c := range s.comms {
		if !c.mu.TryLock() { // whoever holds it is asking the same question
			continue
		}
		if handle := c.handle.Load(); handle != 0 {
			_ = s.call(s.alive, c, func() error { // Poll returns the error when it is due
				if code := s.lib.state(handle); code != 0 && !s.lib.inProgress(code) {
					return s.report("communicate", code)
				}
				return nil
			})
		}
		c.mu.Unlock()
	}
}

func (s *session) Leave(comm backend.Comm) error {
	if c := s.retire(comm, false); c != nil {
		return s.Free(c.token)
	}
	return nil
}

// retire frees a communicator in the background. Each has a thread of its own,
// since NCCL waits for the whole device, and so for the others' kernels to be aborted.
func (s *session) retire(name backend.Comm, abort bool) *communicator {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.comms[name]
	if c == nil {
		return nil
	}
	delete(s.comms, name)
	s.retiring.Add(1)
	go func() {
		defer s.retiring.Add(-1)
		c.mu.Lock()
		c.retired = true
		c.mu.Unlock()
		if abort && !s.lib.table.NonBlocking {
			defer s.abortIfStuck(c)()
		}
		_ = s.call(context.Background(), c, func() error { s.free(c, abort); return nil })
		c.thread.Stop()
	}()
	return c
}

// free needs the device current. Nobody waits for the result, and the library has logged any failure.
func (s *session) free(c *communicator, abort bool) {
	switch handle := c.handle.Swap(0); {
	case handle == 0:
	case abort || s.lib.state(handle) != 0:
		C.nccl_abort(s.lib.f, C.nccl_handle(handle))
	default:
		time.Sleep(s.lib.release.DestroyDelay)
		s.lib.destroy(handle)
	}
}

// abortIfStuck aborts a communicator from outside, if its thread stays in a blocking call. Libraries
// do not promise that this is safe, so it is done only where a stream would otherwise wait for ever.
func (s *session) abortIfStuck(c *communicator) (stop func()) {
	done := make(chan struct{})
	timer := time.AfterFunc(stuckDelay, func() {
		defer close(done)
		if c.handle.Load() != 0 && (s.callerStreams.Load() || !s.Idle()) {
			defer s.Enter()()
			s.free(c, true)
		}
	})
	return func() {
		if !timer.Stop() {
			<-done
		}
	}
}

func (s *session) retireAll(abort bool) {
	s.mu.RLock()
	names := slices.Collect(maps.Keys(s.comms))
	s.mu.RUnlock()
	for _, name := range names {
		s.retire(name, abort)
	}
}

func (s *session) awaitRetired(ctx context.Context) bool {
	deadline := time.Now().Add(retireLimit)
	for s.retiring.Load() > 0 && ctx.Err() == nil && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
	return s.retiring.Load() == 0
}

func (s *session) Abort(cause error) {
	s.Device.Abort(cause)
	s.end(cause)
	s.retireAll(true)
}

// Close destroys idle communicators, since aborting them could drop sends that peers have yet to receive.
func (s *session) Close() error {
	s.retireAll(s.Err() != nil || !s.Idle())
	s.end(errors.New("the session is closed"))
	if !s.Drain() || !s.awaitRetired(context.Background()) {
		s.Abandon()
		return nil
	}
	return s.Device.Close()
}
