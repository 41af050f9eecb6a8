package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/launcher/launchertest"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// The fake backends have a "device" in this process's memory, whose streams are
// goroutines that dawdle, so that a missing wait shows. "minimal" has transfers
// alone; "ordered" also has allreduce by sum, and needs one order.
func init() {
	transfers := backend.Capability{Kind: backend.Batch}
	sum := backend.Capability{Kind: backend.AllReduce, Reductions: []backend.Reduction{backend.Sum}}
	backend.Register("minimal", fake{Name: "minimal", Capabilities: []backend.Capability{transfers}})
	backend.Register("ordered", fake{Name: "ordered", Ordered: true,
		Capabilities: []backend.Capability{transfers, sum}})
}

type fake backend.Description

func (f fake) Describe() backend.Description {
	f.DeviceMemory, f.Options = true, []backend.Option{{Name: "broken"}}
	return backend.Description(f)
}

func (fake) Probe(context.Context, map[string]string) backend.Status {
	return backend.Status{Ready: true}
}

var (
	fakeSessions sync.Map // by socket and rank
	mailboxes    sync.Map
)

func (f fake) Open(_ context.Context, config backend.Config) (backend.Session, error) {
	if reason := config.Options["broken"]; reason != "" {
		return nil, errors.New(reason)
	}
	socket := config.Host.(*rankconn.Member).Env.Socket
	s := &fakeSession{
		socket: socket, ordered: f.Ordered, aborted: make(chan struct{}), memory: map[uint64][]byte{},
		streams: []*fakeStream{{name: "default"}}, groups: map[backend.Comm]backend.Group{},
		used: map[backend.Kind][]string{},
	}
	fakeSessions.Store(fmt.Sprint(socket, config.Rank), s)
	return s, nil
}

func onFake(t *testing.T, ranks int, name string, body func(context.Context, *ccl.Comm, *fakeSession) error,
	options ...ccl.Option) {
	t.Helper()
	job := launchertest.Local(t, ranks)
	onJob(t, job, func(ctx context.Context, world *ccl.Comm) error {
		device, _ := fakeSessions.Load(fmt.Sprint(job.Place(0).Socket, world.Rank()))
		return body(ctx, world, device.(*fakeSession))
	}, append(options, ccl.WithBackend(name))...)
}

type fakeStream struct {
	name string
	end  chan struct{} // closed when all that is enqueued has run
}

type fakeSession struct {
	socket                   string
	ordered                  bool
	aborted                  chan struct{}
	abortOnce                sync.Once
	capturing, communicating atomic.Bool
	overlapped               atomic.Bool

	mu      sync.Mutex
	blocks  uint64
	memory  map[uint64][]byte
	streams []*fakeStream
	events  []chan struct{}
	groups  map[backend.Comm]backend.Group
	used    map[backend.Kind][]string
}

func locked[T any](s *fakeSession, fn func() T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return fn()
}

func (s *fakeSession) streamsOf(kind backend.Kind) []string {
	return locked(s, func() []string { return slices.Clone(s.used[kind]) })
}
func (s *fakeSession) communicators() int { return locked(s, func() int { return len(s.groups) }) }
func (s *fakeSession) eventCount() int    { return locked(s, func() int { return len(s.events) }) }

func (s *fakeSession) callerStream() uintptr {
	return locked(s, func() uintptr {
		s.streams = append(s.streams, &fakeStream{name: "caller"})
		return uintptr(len(s.streams) - 1)
	})
}

func (s *fakeSession) bytes(b backend.Buffer) []byte {
	if b.Space != backend.DeviceMemory || b.Size == 0 {
		return b.Host
	}
	return locked(s, func() []byte { return s.memory[b.Addr>>32][uint32(b.Addr):][:b.Size] })
}

func (s *fakeSession) Alloc(size int) (uint64, error) {
	return locked(s, func() uint64 {
		s.blocks++
		s.memory[s.blocks] = make([]byte, size, size+16)
		return s.blocks << 32
	}), nil
}

func (s *fakeSession) Free(addr uint64) error {
	return locked(s, func() error { delete(s.memory, addr>>32); return nil })
}

func (s *fakeSession) NewStream(config backend.StreamConfig) (backend.Stream, error) {
	if config.Default {
		return 0, nil
	}
	return locked(s, func() backend.Stream {
		made := len(slices.DeleteFunc(slices.Clone(s.streams), func(x *fakeStream) bool { return x.name == "caller" }))
		kind := map[bool]string{false: "plain", true: "urgent"}[config.HighPriority]
		s.streams = append(s.streams, &fakeStream{name: fmt.Sprint(kind, made)})
		return backend.Stream(len(s.streams) - 1)
	}), nil
}

func (s *fakeSession) NewEvent() (backend.Event, error) {
	return locked(s, func() backend.Event {
		s.events = append(s.events,
			nil)
		return backend.Event(len(s.events) - 1)
	}), nil
}

func (s *fakeSession) Poll(event backend.Event) (bool, error) {
	if s.overlapped.Load() {
		return false, errors.New("two operations ran at once on an ordered backend")
	}
	select {
	case <-locked(s, func() chan struct{} { return s.events[event] }):
		return true, nil
	default:
		return false, nil
	}
}

func (s *fakeSession) Join(_ context.Context, group backend.Group) (backend.Comm, error) {
	return locked(s, func() backend.Comm { s.groups[backend.Comm(group.ID)] = group; return backend.Comm(group.ID) }),
		nil
}

func (s *fakeSession) Leave(comm backend.Comm) error {
	return locked(s, func() error { delete(s.groups, comm); return nil })
}

func (s *fakeSession) Abort(error)  { s.abortOnce.Do(func() { close(s.aborted) }) }
func (s *fakeSession) Close() error { s.Abort(nil); return nil }

// launch runs fn in a stream's order, and returns the channel that is closed after it.
func (s *fakeSession) launch(handle uintptr, fn func()) chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	earlier, end := s.streams[handle].end, make(chan struct{})
	s.streams[handle].end = end
	go func() {
		defer close(end)
		if earlier != nil {
			<-earlier
		}
		if rand.IntN(32) == 0 {
			time.Sleep(time.Millisecond)
		}
		fn()
	}()
	return end
}

func (s *fakeSession) Submit(given *backend.Op) error {
	if given.Kind == backend.Record && given.CallerStream && s.capturing.Load() {
		return backend.ErrCapturing
	}
	op, dst, src := *given, s.bytes(given.Dst), s.bytes(given.Src)
	op.Transfers = slices.Clone(op.Transfers)
	s.mu.Lock()
	s.used[op.Kind] = append(s.used[op.Kind], s.streams[op.Stream].name)
	group := s.groups[op.Comm]
	s.mu.Unlock()
	switch stream := uintptr(op.Stream); op.Kind {
	case backend.Copy:
		s.launch(stream, func() { copy(dst, src) })
	case backend.Record:
		reached := s.launch(stream, func() {})
		return locked(s, func() error { s.events[op.Event] = reached; return nil })
	case backend.Wait:
		reached := locked(s, func() chan struct{} { return s.events[op.Event] })
		s.launch(stream, func() { <-reached })
	default:
		s.launch(stream, func() {
			if s.communicating.Swap(true) && s.ordered {
				s.overlapped.Store(true)
			}
			defer s.communicating.Store(false)
			s.communicate(&op, group, dst, src)
		})
	}
	return nil
}

func (s *fakeSession) communicate(op *backend.Op, group backend.Group, dst, src []byte) {
	address := func(from, to int, seq uint64) string { return fmt.Sprint(s.socket, group.ID, op.Kind, from, to, seq) }
	mailbox := func(from, to int, seq uint64) chan []byte {
		box, _ := mailboxes.LoadOrStore(address(from, to, seq), make(chan []byte, 1))
		return box.(chan []byte)
	}
	receive := func(from int, seq uint64) []byte {
		select {
		case data := <-mailbox(from, group.Rank, seq):
			mailboxes.Delete(address(from, group.Rank, seq))
			return data
		case <-s.aborted:
			return nil
		}
	}
	if op.Kind == backend.AllReduce {
		var inputs [][]byte
		for peer := range group.Members {
			mailbox(group.Rank, peer, op.Seq) <- slices.Clone(src)
		}
		for peer := range group.Members {
			if inputs = append(inputs, receive(peer, op.Seq)); inputs[peer] == nil {
				return
			}
		}
		reduce.Combine(op.Type, op.Reduction, dst, inputs)
	}
	for _, x := range op.Transfers {
		if x.Send {
			mailbox(group.Rank, x.Peer, x.Seq) <- slices.Clone(s.bytes(x.Buffer))
		}
	}
	for _, x := range op.Transfers {
		if !x.Send {
			if data := receive(x.Peer, x.Seq); data != nil {
				copy(s.bytes(x.Buffer), data)
			}
		}
	}
}
