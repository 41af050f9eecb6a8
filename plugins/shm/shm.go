// Package shm is gorun's backend for host memory: shared memory within a node,
// and TCP between nodes. It needs no cgo and no library, and every program
// that imports ccl has it.
//
// Reductions run in rank order within each node and then in node order,
// whatever the size, so every rank and every run gets the same bits.
package shm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/tcp"
)

// New returns the backend.
func New() backend.Backend { return shm{} }

type shm struct{}

func (shm) Describe() backend.Description {
	d := backend.Description{
		Name:       "shm",
		Summary:    "host memory: shared memory within a node, TCP between nodes",
		HostMemory: true, Synchronous: true,
	}
	for kind := backend.AllReduce; kind <= backend.Batch; kind++ {
		d.Capabilities = append(d.Capabilities, backend.Capability{Kind: kind})
	}
	return d
}

func (shm) Probe(context.Context, map[string]string) backend.Status {
	return backend.Status{Ready: true}
}

func (shm) Open(_ context.Context, config backend.Config) (backend.Session, error) {
	s := &session{config: config}
	s.comms.Store(new([]*comm))
	s.alive, s.end = context.WithCancelCause(context.Background())
	return s, nil
}

type session struct {
	config backend.Config
	alive  context.Context
	end    context.CancelCauseFunc

	mu sync.Mutex
	// comms is indexed by backend.Comm less 1. It is replaced and never changed, so Submit needs no lock.
	comms atomic.Pointer[[]*comm]
	// listener is nil until a communicator spans nodes.
	listener *tcp.Listener
}

var (
	errClosed      = errors.New("shm: the session is closed")
	errNoDevice    = fmt.Errorf("shm has host memory only: %w", errors.ErrUnsupported)
	errNoStreams   = fmt.Errorf("shm is synchronous, so it has no streams or events: %w", errors.ErrUnsupported)
	errUnknownComm = errors.New("shm: the communicator is closed")
)

func (s *session) Alloc(int) (uint64, error)                              { return 0, errNoDevice }
func (s *session) Free(uint64) error                                      { return errNoDevice }
func (s *session) NewStream(backend.StreamConfig) (backend.Stream, error) { return 0, errNoStreams }
func (s *session) NewEvent() (backend.Event, error)                       { return 0, errNoStreams }
func (s *session) Poll(backend.Event) (bool, error)                       { return false, errNoStreams }

func (s *session) Join(ctx context.Context, group backend.Group) (backend.Comm, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.alive, cancel)()
	c, err := s.join(ctx, group)

	s.mu.Lock()
	defer s.mu.Unlock()
	if cause := context.Cause(s.alive); cause != nil {
		if err == nil {
			c.close(cause)
		}
		return 0, cause
	}
	if err != nil {
		return 0, err
	}
	comms := append(slices.Clone(*s.comms.Load()), nil)
	free := slices.Index(comms, nil)
	comms[free] = c
	comms = comms[:max(free+1, len(comms)-1)]
	s.comms.Store(&comms)
	return backend.Comm(free + 1), nil
}

func (s *session) listen() (l *tcp.Listener, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err = context.Cause(s.alive); err == nil && s.listener == nil {
		machine := s.config.Host.Node()
		s.listener, err = tcp.Listen(machine.Address, machine.Secret)
	}
	return s.listener, err
}

func (s *session) find(handle backend.Comm) *comm {
	if comms := *s.comms.Load(); uint64(handle-1) < uint64(len(comms)) {
		return comms[handle-1]
	}
	return nil
}

func (s *session) Leave(handle backend.Comm) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.find(handle)
	if c == nil {
		return errUnknownComm
	}
	comms := slices.Clone(*s.comms.Load())
	comms[handle-1] = nil
	s.comms.Store(&comms)
	c.close(errUnknownComm)
	return nil
}

func (s *session) Submit(op *backend.Op) error {
	if op.Kind < backend.AllReduce || op.Kind > backend.Copy {
		return fmt.Errorf("%w: shm has no %v", backend.ErrRefused, op.Kind)
	}
	if op.Dst.Space == backend.DeviceMemory || op.Src.Space == backend.DeviceMemory {
		return errDeviceBuffer
	}
	if op.Kind == backend.Copy {
		copy(op.Dst.Host, op.Src.Host)
		return context.Cause(s.alive)
	}
	c := s.find(op.Comm)
	if c == nil {
		return errors.Join(context.Cause(s.alive), errUnknownComm)
	}
	if op.Kind == backend.Batch {
		return c.batch(op)
	}
	return c.collective(op)
}

var errDeviceBuffer = fmt.Errorf("%w: shm takes host memory only: "+
	"copy the data to the host, or choose a device backend with --backend", backend.ErrRefused)

func (s *session) Abort(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(cause)
	for _, c := range *s.comms.Load() {
		if c != nil {
			c.peers.Fail(context.Cause(s.alive))
		}
	}
}

func (s *session) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(errClosed)
	for _, c := range *s.comms.Swap(new([]*comm)) {
		if c != nil {
			c.close(errClosed)
		}
	}
	if s.listener != nil {
		err, s.listener = s.listener.Close(), nil
	}
	return err
}
