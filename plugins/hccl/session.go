package hccl

// #include "calls.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/device/basesession"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	// destroyLimit bounds Close's wait for a thread that may be stuck in HCCL.
	destroyLimit = 2 * time.Second
	// pollsPerCheck spaces out the questions for background errors.
	pollsPerCheck = 256
)

type session struct {
	*basesession.Session
	device *device
	host   backend.Host
	// thread makes the calls into HCCL, which takes one at a time for a device.
	thread *basesession.Thread
	nodes  []int

	// alive ends with the abort's cause.
	alive context.Context
	end   context.CancelCauseFunc

	// ranks holds this rank's number in each communicator. Only the thread uses it.
	ranks map[backend.Comm]int
	// spare receives what HcclReduce may write on ranks other than the root.
	spare backend.Buffer
	// needsRounds says that HCCL has refused a whole batch. Only the thread uses it.
	needsRounds bool

	polls  atomic.Uint32
	fault  atomic.Pointer[error]
	closed sync.Once
}

func openSession(lib *library, config backend.Config) (*session, error) {
	s := &session{host: config.Host, thread: basesession.StartThread(), nodes: config.Nodes,
		ranks: map[backend.Comm]int{}}
	ordinal := config.Device
	if ordinal == env.NoDevice {
		ordinal = config.LocalRank % lib.devices
	}
	err := s.thread.Run(context.Background(), func() (err error) {
		if s.device, err = lib.open(ordinal); err != nil {
			return err
		}
		return errors.Join(checkGroup(s.device.soc, config.Nodes), liftTimeouts(generationOf(s.device.soc)))
	})
	if err != nil {
		s.thread.Stop()
		return nil, err
	}
	s.Session = basesession.NewSession(s.device)
	s.alive, s.end = context.WithCancelCause(context.Background())
	// One stream that stops on failure makes the whole context do so, the program's own streams included.
	if _, err := s.NewStream(backend.StreamConfig{}); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Join gives each group a root of its own, since HCCL's sub-communicators cannot be nested.
func (s *session) Join(ctx context.Context, group backend.Group) (backend.Comm, error) {
	var nodes []int
	for _, member := range group.Members {
		nodes = append(nodes, s.nodes[member])
	}
	if err := checkGroup(s.device.soc, nodes); err != nil {
		return 0, err
	}
	ctx, stop := limitJoin(ctx)
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.alive, func() { cancel(context.Cause(s.alive)) })()

	d, info := s.device, new(C.hccl_root_info)
	create := func() error { return d.checkHCCL("make the root info", C.hccl_get_root_info(d.hccl, info)) }
	err := basesession.ShareID(ctx, s.host, "hccl", group, info, func() error { return s.thread.Run(ctx, create) })
	if err != nil {
		return 0, err
	}
	comm, size := new(C.acl_handle), len(group.Members)
	err = s.thread.Run(ctx, func() error {
		code := C.hccl_init(d.hccl, C.uint32_t(size), info, C.uint32_t(group.Rank), comm)
		if code == 0 {
			s.ranks[backend.Comm(*comm)] = group.Rank
		}
		return d.checkHCCL("create a communicator", code)
	})
	if err == nil {
		return backend.Comm(*comm), nil
	}
	if ctx.Err() != nil {
		s.Abort(fmt.Errorf("HCCL cannot give up creating a communicator: %w", err))
	}
	return 0, err
}

func (s *session) Leave(comm backend.Comm) error {
	err := s.thread.Run(s.alive, func() error { return s.destroy(comm) })
	if s.alive.Err() != nil {
		return nil // Close frees it
	}
	return err
}

func (s *session) destroy(comm backend.Comm) error {
	if _, open := s.ranks[comm]; !open {
		return nil
	}
	delete(s.ranks, comm)
	return s.device.checkHCCL("destroy a communicator", C.hccl_destroy(s.device.hccl, C.acl_handle(comm)))
}

func (s *session) Poll(event backend.Event) (bool, error) {
	reached, err := s.Session.Poll(event)
	if fault := s.fault.Load(); fault != nil && err == nil {
		return false, *fault
	}
	if !reached && err == nil && s.polls.Add(1)%pollsPerCheck == 0 {
		s.thread.Offer(s.lookForFaults)
	}
	return reached, err
}

// lookForFaults finds broken RDMA links. HCCL reports nothing else, and on some chips not even those.
func (s *session) lookForFaults() {
	for comm := range s.ranks {
		var code C.int
		if C.hccl_async_error(s.device.hccl, C.acl_handle(comm), &code) == 0 && code != 0 {
			err := s.device.checkHCCL("communicate", code)
			s.fault.CompareAndSwap(nil, &err)
		}
	}
}

func (s *session) Abort(cause error) {
	s.Session.Abort(cause)
	s.end(s.Err())
}

// Close leaves everything to the process's exit if a stream or the thread is stuck.
func (s *session) Close() (err error) {
	s.closed.Do(func() {
		defer s.thread.Stop()
		drained := s.Drain()
		s.end(s.Err())
		if !drained {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), destroyLimit)
		defer cancel()
		err = s.thread.Run(ctx, func() (err error) {
			for comm := range s.ranks {
				err = errors.Join(err, s.destroy(comm))
			}
			return err
		})
		if errors.Is(err, context.DeadlineExceeded) {
			err = nil
			return
		}
		err = errors.Join(err, s.Session.Close())
	})
	return err
}
