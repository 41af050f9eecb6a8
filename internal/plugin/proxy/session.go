package proxy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	closeTimeout = 30 * time.Second
	// After one failure the rank hears of no other. So Close then waits only for
	// a plugin that answers the abort, while its heartbeat goes on, and not for long.
	answerTimeout      = 200 * time.Millisecond
	heartbeatTimeout   = 2 * time.Second
	failedCloseTimeout = 10 * time.Second
)

var errClosed = errors.New("the session with the plugin is closed")

// session is the rank's side of a channel. It implements backend.Session.
type session struct {
	description backend.Description
	channel     *channel
	patience    ipc.Patience
	watch       backend.Watch
	release     func()

	// users counts the calls in progress, which Close waits for before it unmaps the channel.
	users   atomic.Int64
	closed  atomic.Bool
	failure atomic.Pointer[error]

	callRings callRings
	events    atomic.Uint64
	handOff   handOff

	// Only Submit uses these, and it is not concurrent for a backend with a queue.
	queue   *pipe
	message writer
}

// Open has the agent start the named plugin, and returns a session that forwards to it.
// The plugin passes config through rankconn.Configure.
func Open(
	ctx context.Context, m *rankconn.Member, name string, config backend.Config,
) (backend.Session, backend.Description, error) {
	if m.Client == nil {
		return nil, backend.Description{}, fmt.Errorf(
			"backend %s would run in a plugin process, which only gorun can start: run the program with gorun", name)
	}
	request := agentapi.StartPlugin{
		Backend: name, Environ: environ(m), CPUs: affinity(), Config: config,
		Channel: agentapi.Segment{Name: "plugin-" + rand.Text(), Size: channelSize},
	}
	request.Dir, _ = os.Getwd() // without one, the plugin stays in the agent's
	memory, release, err := m.Segment(ctx, request.Channel.Name, channelSize)
	if err != nil {
		return nil, backend.Description{}, err
	}
	c, err := channelIn(memory)
	var started agentapi.PluginStarted
	if err == nil {
		c.version.Store(Version)
		_, err = m.Client.Call(ctx, agentapi.TypeStartPlugin.Frame(request), nil, &started)
	}
	if err != nil {
		release()
		return nil, backend.Description{}, err
	}
	s := newSession(m, c, started.Description, config)
	s.release = release
	return s, s.description, nil
}

func newSession(m *rankconn.Member, c *channel, d backend.Description, config backend.Config) *session {
	s := &session{description: d, channel: c, patience: patience(m), queue: newPipe(c.queue[:])}
	s.handOff.session, s.handOff.config = s, config
	// The agent aborts the world if the plugin dies or freezes.
	var watching atomic.Bool
	heed := func() {
		if watching.Load() && s.watch.Aborted() != nil {
			s.Abort(s.watch.Aborted())
		}
	}
	s.watch = m.Watch(0, heed)
	watching.Store(true)
	heed()
	return s
}

// patience counts a plugin beside each rank.
func patience(m *rankconn.Member) ipc.Patience { return ipc.PatienceFor(2*m.Env.LocalSize, m.Cores) }

// environ is the process's, with the member's place in the job in place of any other.
func environ(m *rankconn.Member) []string {
	place := m.Env.Environ()
	return append(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.ContainsFunc(place, func(own string) bool { return strings.HasPrefix(own, name+"=") })
	}), place...)
}

// affinity returns the CPUs of the process's main thread, or nil if they are unknown.
func affinity() []int {
	var set unix.CPUSet
	if unix.SchedGetaffinity(os.Getpid(), &set) != nil {
		return nil
	}
	var cpus []int
	for cpu, count := 0, set.Count(); len(cpus) < count; cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// enter keeps the channel mapped until exit, unless it returns an error.
func (s *session) enter() error {
	s.users.Add(1)
	err := errClosed
	if !s.closed.Load() {
		err = s.err()
	}
	if err != nil {
		s.exit()
	}
	return err
}

func (s *session) exit() { s.users.Add(-1) }

func (s *session) failed() bool { return s.failure.Load() != nil || s.channel.failed.written() }

// err returns why the session has failed, or nil.
func (s *session) err() error {
	if !s.failed() {
		return nil
	}
	if s.failure.Load() == nil {
		cause := s.channel.failed.read()
		s.failure.CompareAndSwap(nil, &cause)
	}
	return *s.failure.Load()
}

func (s *session) Abort(cause error) {
	if s.enter() != nil {
		return
	}
	defer s.exit()
	if cause == nil {
		cause = errors.New("aborted")
	}
	if s.failure.CompareAndSwap(nil, &cause) {
		s.channel.aborted.write(cause)
		s.channel.wakeRank()
	}
}

func (s *session) Close() error {
	s.users.Add(1)
	err := errClosed
	if !s.closed.Load() {
		err = s.closePlugin()
		s.Abort(errClosed)
	}
	s.exit()
	if s.closed.Swap(true) {
		return nil
	}
	s.watch.Stop()
	for s.users.Load() > 0 {
		time.Sleep(100 * time.Microsecond)
	}
	err = errors.Join(err, s.handOff.close())
	s.release()
	return err
}

// closePlugin leaves a plugin that does not answer to the agent, which ends it when the rank leaves.
func (s *session) closePlugin() error {
	timeout, healthy := closeTimeout, !s.failed()
	if !healthy {
		if !s.channel.failed.bell.Wait(ipc.Patience{}, answerTimeout, s.channel.failed.written) {
			return nil
		}
		timeout = failedCloseTimeout
	}
	l, err := s.begin(verbClose)
	if err != nil {
		return err
	}
	l.calls.send(l.message, s.patience, s.failed) // an idle call ring has room
	for waited := time.Duration(0); waited < timeout; waited += heartbeatTimeout {
		heartbeat := s.channel.heartbeat.Load()
		l.replies.ring.Readable().Wait(s.patience, heartbeatTimeout, l.replies.ready)
		switch reply, err := l.replies.take(); {
		case reply != nil:
			return (&reader{data: reply}).error()
		case err != nil:
			return err
		case !s.failed() || s.channel.heartbeat.Load() != heartbeat:
		case healthy:
			return s.err()
		default:
			return fmt.Errorf("the %s plugin died or froze while closing its session", s.description.Name)
		}
	}
	return fmt.Errorf("the %s plugin did not close its session within %v", s.description.Name, timeout)
}

func (s *session) Alloc(size int) (uint64, error) {
	return s.create(verbAlloc, nil, func(w *writer) { w.int(size) })
}

func (s *session) Free(addr uint64) error {
	return s.call(verbFree, nil, func(w *writer) { w.uint(addr) }, nil)
}

func (s *session) NewStream(config backend.StreamConfig) (backend.Stream, error) {
	stream, err := s.create(verbNewStream, nil, func(w *writer) {
		w.bool(config.Default)
		w.bool(config.HighPriority)
	})
	if err == nil && config.Default {
		s.handOff.pluginDefault.Store(new(backend.Stream(stream)))
	}
	return backend.Stream(stream), err
}

// NewEvent returns the number of an eventSlot, from 1.
func (s *session) NewEvent() (backend.Event, error) {
	if err := s.enter(); err != nil {
		return 0, err
	}
	defer s.exit()
	slot := s.events.Add(1)
	if slot >= maxEvents {
		return 0, fmt.Errorf("a plugin serves at most %d events: wait for some operations before starting more",
			maxEvents-1)
	}
	handle, err := s.create(verbNewEvent, nil, func(*writer) {})
	s.channel.events[slot].handle = handle
	return backend.Event(slot), err
}

func (s *session) Poll(event backend.Event) (bool, error) {
	if err := s.enter(); err != nil {
		return false, err
	}
	defer s.exit()
	slot := &s.channel.events[event]
	return slot.recorded.Load() <= slot.reached.Load(), nil
}

func (s *session) Join(ctx context.Context, group backend.Group) (backend.Comm, error) {
	comm, err := s.create(verbJoin, ctx.Done(), func(w *writer) {
		w.uint(group.ID)
		w.int(group.Rank)
		w.ints(group.Members)
	})
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return backend.Comm(comm), err
}

func (s *session) Leave(comm backend.Comm) error {
	return s.call(verbLeave, nil, func(w *writer) { w.uint(uint64(comm)) }, nil)
}

func (s *session) Submit(op *backend.Op) error {
	if err := s.enter(); err != nil {
		return err
	}
	defer s.exit()
	if op.Kind == backend.Export || op.Kind == backend.Import || op.Kind == backend.Unimport {
		return s.submitAtOnce(op)
	}
	foreign := op.CallerStream || s.handOff.isDefault(op.Stream) && s.handOff.local != nil
	for b := range buffers(op) {
		if b.Size > 0 && b.Space == backend.PrivateMemory {
			return fmt.Errorf("%w: the %s plugin cannot see the program's private memory: use AllocHost",
				backend.ErrRefused, s.description.Name)
		}
		foreign = foreign || b.Caller
	}
	if foreign {
		return s.handOff.submit(op)
	}
	return s.forward(op)
}

// forward passes on an operation whose memory and stream are the plugin's.
func (s *session) forward(op *backend.Op) error {
	if s.description.Synchronous {
		return s.call(verbSubmit, op.Cancel, func(w *writer) { w.op(op) }, nil)
	}
	var count uint64
	if op.Kind == backend.Record {
		count = s.channel.events[op.Event].recorded.Add(1)
	}
	s.message = s.message[:0]
	s.message.uint(count)
	s.message.op(op)
	if !s.queue.send(s.message, s.patience, s.failed) {
		return s.err()
	}
	return nil
}

// submitAtOnce runs an operation that is on no stream, and sets its results.
func (s *session) submitAtOnce(op *backend.Op) error {
	return s.call(verbSubmit, nil, func(w *writer) { w.op(op) }, func(r *reader) {
		op.Dst, op.Value, op.Handle = r.buffer(), r.uint(), slices.Clone(r.bytes())
	})
}

// buffers yields each buffer of op.
func buffers(op *backend.Op) func(yield func(*backend.Buffer) bool) {
	return func(yield func(*backend.Buffer) bool) {
		more := yield(&op.Dst) && yield(&op.Src)
		for i := 0; more && i < len(op.Transfers); i++ {
			more = yield(&op.Transfers[i].Buffer)
		}
	}
}
