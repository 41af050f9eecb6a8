package nccl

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
	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	// retireLimit bounds the wait for NCCL to free communicators. It waits for
	// graphs that still hold one, and on some transports for peers.
	retireLimit = 3 * time.Second
	// blameDelay is how long a broken connection goes unreported. If a peer
	// died, gorun aborts the session meanwhile, and its cause names the peer.
	blameDelay = time.Second
	// Before flushesSince, destroying a communicator drops the sends that its proxy thread has not yet
	// taken up, although they are done on the device. No call waits for that thread, so it gets proxyDelay.
	flushesSince = 22400
	proxyDelay   = 200 * time.Millisecond
	// anyThreadSince is the first release whose non-blocking communicators may be called from any thread.
	// Earlier ones keep a call's background job in the state of the calling thread until that communicator's
	// next call, and crash if the thread calls another communicator first (NVIDIA/nccl issue 1605).
	anyThreadSince = 22700
	// pollsPerCheck spaces out the questions for background errors.
	pollsPerCheck = 32
)

type session struct {
	*cudahip.Session
	lib  *library
	host backend.Host

	mu       sync.RWMutex
	comms    map[backend.Comm]*communicator
	lastComm backend.Comm

	retiring atomic.Int32
	polls    atomic.Uint32
	fault    atomic.Pointer[fault]
}

// communicator is non-blocking: no thread stays inside NCCL, so it can always be aborted.
type communicator struct {
	// mu is held from a call until NCCL has finished it. It guards handle, which is 0 once retired.
	mu     sync.Mutex
	handle C.nccl_handle
	// thread makes all calls for the communicator. It is nil from anyThreadSince on.
	thread *basesession.Thread
	rank   int
	// token is the byte that a barrier reduces.
	token uint64
}

// call never leaves work behind, since the communicator does not block.
func (c *communicator) call(work func() error) error { return c.thread.Run(context.Background(), work) }

// fault is an error from NCCL, and when to report it.
type fault struct {
	err error
	due time.Time
}

func (s *session) Join(ctx context.Context, group backend.Group) (backend.Comm, error) {
	s.awaitRetired(ctx) // or a loop of splits would outrun the freeing
	var id C.nccl_id
	err := basesession.ShareID(ctx, s.host, "nccl", group, &id, func() error {
		return s.lib.check("make a communicator's id", C.nccl_unique_id(s.lib.f, &id))
	})
	if err != nil {
		return 0, err
	}
	c := &communicator{rank: group.Rank}
	if c.token, err = s.Alloc(1); err != nil {
		return 0, err
	}
	if s.lib.version < anyThreadSince {
		c.thread = basesession.StartThread()
	}
	c.mu.Lock()
	s.mu.Lock()
	s.lastComm++
	name := s.lastComm
	s.comms[name] = c
	s.mu.Unlock()

	err = c.call(func() error {
		code := C.nccl_init_nonblocking(s.lib.f, &c.handle, C.int(len(group.Members)), &id, C.int(group.Rank))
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

// settle waits until NCCL has finished the call that returned code. Only then is its work on the stream.
func (s *session) settle(ctx context.Context, c *communicator, step string, code C.int) error {
	if code == 0 {
		return s.Err()
	}
	return s.Until(func() (bool, error) {
		if code == C.k_ncclInProgress {
			code = C.nccl_state(s.lib.f, c.handle)
		}
		if code == 0 || code == C.k_ncclInProgress {
			return code == 0, context.Cause(ctx)
		}
		return false, s.report(step, code)
	})
}

// report returns the session's first error from NCCL, or nil while it is not yet due.
func (s *session) report(step string, code C.int) error {
	if s.fault.Load() == nil {
		f := &fault{s.lib.check(step, code), time.Now()}
		if code == C.k_ncclRemoteError || code == C.k_ncclSystemError {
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
	reached, err := s.Session.Poll(event)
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
		if c.handle != 0 {
			_ = c.call(func() error { // Poll returns the error when it is due
				if code := C.nccl_state(s.lib.f, c.handle); code != 0 && code != C.k_ncclInProgress {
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
		handle := c.handle
		c.handle = 0
		c.mu.Unlock()
		// Nobody waits for the result, and NCCL has logged any failure.
		_ = c.call(func() error {
			if handle != 0 && (abort || C.nccl_state(s.lib.f, handle) != 0) {
				C.nccl_abort(s.lib.f, handle)
			} else if handle != 0 {
				if s.lib.version < flushesSince {
					time.Sleep(proxyDelay)
				}
				C.nccl_destroy(s.lib.f, handle)
			}
			return nil
		})
		c.thread.Stop()
	}()
	return c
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
	s.Session.Abort(cause)
	s.retireAll(true)
}

// Close destroys idle communicators, since aborting them could drop sends that peers have yet to receive.
func (s *session) Close() error {
	s.retireAll(s.Err() != nil || !s.Idle())
	if !s.Drain() || !s.awaitRetired(context.Background()) {
		s.Abandon()
		return nil
	}
	return s.Session.Close()
}
