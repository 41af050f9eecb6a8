package tcp

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/liveness"
)

const (
	// earlyLimit is how much of a transfer is sent before its receive has started.
	earlyLimit = 64 << 10
	// A rank's departure and its link's end travel by different routes. After
	// one, a wait allows this long for the other.
	noticeDelay = 2 * time.Second
	drainDelay  = 10 * time.Second
)

// ErrMisfit is what Run returns, when all else is done, if a collective's message
// had another size than its receive. The mesh can still be used.
var ErrMisfit = errors.New("a message has an unexpected size")

// Exchange is a set of sends and receives that run together. It serves one
// goroutine at a time, and can be used again after Run.
type Exchange struct {
	mesh     *Mesh
	messages []*message // those beyond the length are kept for reuse
	pending  []*message
	alarm    int // an eventfd
	polls    []unix.PollFd
	// troubled is when a wait first met a departure or a broken link, since its last progress.
	troubled time.Time
}

// NewExchange returns an empty exchange, which must be closed.
func (m *Mesh) NewExchange() *Exchange { return &Exchange{mesh: m, alarm: noSocket} }

// Close frees the exchange.
func (e *Exchange) Close() {
	if e.alarm != noSocket {
		_ = unix.Close(e.alarm) // holds no data
	}
}

// Send adds a message of a collective. One Run has at most one for each rank,
// which receives those of a collective in the order of the Runs.
func (e *Exchange) Send(rank int, seq uint64, data []byte) {
	if len(data) > 0 {
		e.add(true, rank, key{collective, seq}, 0, data)
	}
}

// Receive is the counterpart of Send. Neither does anything for empty data.
func (e *Exchange) Receive(rank int, seq uint64, data []byte) {
	if len(data) > 0 {
		e.add(false, rank, key{collective, seq}, 0, data)
	}
}

// Add adds a program's own send or receive.
func (e *Exchange) Add(t *backend.Transfer) {
	var permission *message
	if t.Buffer.Size > earlyLimit {
		permission = e.add(!t.Send, t.Peer, key{permit, t.Seq}, 0, nil)
	}
	e.add(t.Send, t.Peer, key{transfer, t.Seq}, t.Type, t.Buffer.Host[:t.Buffer.Size]).permit = permission
}

func (e *Exchange) add(send bool, rank int, k key, typ backend.Type, data []byte) *message {
	n := len(e.messages)
	e.messages = slices.Grow(e.messages, 1)[:n+1]
	if e.messages[n] == nil {
		e.messages[n] = new(message)
	}
	*e.messages[n] = message{key: k, send: send, peer: rank, typ: typ, data: data}
	return e.messages[n]
}

// Run completes what was added. After any error but ErrMisfit, it has failed the group.
func (e *Exchange) Run(cancel <-chan struct{}) error {
	for _, m := range e.messages {
		if !m.send {
			in := &e.mesh.link(m.peer).in
			in.mu.Lock()
			in.expect(m)
			in.mu.Unlock()
		}
	}
	e.pending = append(e.pending[:0], e.messages...)
	err := e.complete(cancel)
	if err != nil {
		e.mesh.peers.Fail(err)
		e.retract()
	}
	for _, m := range e.messages {
		if err == nil && m.misfit.class != 0 {
			err = ErrMisfit
		}
		m.data = nil
	}
	e.messages = e.messages[:0]
	return err
}

func (e *Exchange) complete(cancel <-chan struct{}) (err error) {
	ready := func() (moved bool) {
		moved, err = e.advanceAll()
		return moved || err != nil
	}
	for err == nil && len(e.pending) > 0 {
		e.troubled = time.Time{}
		if !liveness.Linger(e.mesh.patience, ready) {
			if failure := e.sleepUntil(ready, cancel); failure != nil {
				return failure
			}
		}
	}
	return err
}

// retract keeps other goroutines from touching the buffers of unfinished messages.
func (e *Exchange) retract() {
	for _, m := range e.messages {
		s := e.socketOf(m)
		s.mu.Lock()
		if !m.done.Load() {
			s.err = e.mesh.peers.Failed()
		}
		s.mu.Unlock()
	}
}

func (e *Exchange) socketOf(m *message) *socket {
	if m.send {
		return &e.mesh.link(m.peer).out.socket
	}
	return &e.mesh.link(m.peer).in.socket
}

// advanceAll does what can be done without waiting, and drops the messages that are done.
func (e *Exchange) advanceAll() (anyMoved bool, err error) {
	group, remaining := e.mesh.peers, 0
	for _, m := range e.pending {
		if m.send && m.class == transfer && group.AnyLeft() && !m.done.Load() && group.Left(m.peer) != nil {
			return false, group.Left(m.peer)
		}
		anyMoved = e.advance(m) || anyMoved
		if !m.done.Load() {
			e.pending[remaining] = m
			remaining++
			continue
		}
		anyMoved = true
		if m.class == transfer && m.misfit.class != 0 {
			return false, group.Mismatch(m.peer, m.misfit.typ, m.misfit.size, m.typ, len(m.data))
		}
	}
	e.pending = e.pending[:remaining]
	if remaining > 0 {
		err = group.Failed()
	}
	return anyMoved, err
}

func (e *Exchange) advance(m *message) (moved bool) {
	l, s, forOther := e.mesh.link(m.peer), e.socketOf(m), false
	s.mu.Lock()
	switch {
	case m.done.Load() || s.err != nil:
	case m.send && !l.out.dialled:
		l.out.dialled = true
		go e.mesh.dial(m.peer, &l.out)
	case s.fd == noSocket:
	case m.send:
		moved, forOther = l.out.write(m, m.limit())
	default:
		moved, forOther = l.in.read(m)
	}
	s.mu.Unlock()
	if forOther {
		e.mesh.Wake()
	}
	return moved
}

// limit returns how many of a send's bytes may go now.
func (m *message) limit() int {
	if m.permit != nil && !m.permit.done.Load() {
		return earlyLimit
	}
	return len(m.data)
}

func (e *Exchange) sleepUntil(ready func() bool, cancel <-chan struct{}) error {
	if e.alarm == noSocket {
		alarm, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
		if err != nil {
			return fmt.Errorf("wait for other nodes: %w", withRemedy(err))
		}
		e.alarm = alarm
	}
	e.mesh.sleepMu.Lock()
	e.mesh.sleepers[e] = struct{}{}
	e.mesh.sleepMu.Unlock()
	defer func() {
		e.mesh.sleepMu.Lock()
		delete(e.mesh.sleepers, e)
		e.mesh.sleepMu.Unlock()
	}()
	// The runtime is slow to take goroutines from a thread that is in a system call.
	for runtime.Gosched(); !ready(); {
		if liveness.Closed(cancel) {
			return e.mesh.peers.Cancelled(e.pendingPeers())
		}
		e.polls = append(e.polls[:0], unix.PollFd{Fd: int32(e.alarm), Events: unix.POLLIN})
		for _, m := range e.pending {
			if err := e.watch(m); err != nil {
				return err
			}
		}
		timeout := -1
		if cancel != nil || !e.troubled.IsZero() {
			timeout = int(liveness.CancelPoll.Milliseconds())
		}
		if _, err := unix.Poll(e.polls, timeout); err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("wait for other nodes: %w", err)
		}
		if e.polls[0].Revents != 0 {
			var count [8]byte
			_, _ = unix.Read(e.alarm, count[:]) // resets it
		}
	}
	return nil
}

// watch adds m's socket to the next poll, or returns why m will never be done.
func (e *Exchange) watch(m *message) error {
	// A link is in place before its sender can go on to leave, so look in this order.
	left := e.mesh.peers.Left(m.peer)
	s := e.socketOf(m)
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.done.Load() {
		return nil // whoever did that is about to wake this goroutine
	}
	if (left != nil || s.err != nil) && e.troubled.IsZero() {
		e.troubled = time.Now()
	}
	switch {
	case left != nil && (m.send || s.fd == noSocket || s.err != nil || time.Since(e.troubled) > drainDelay):
		return left
	case s.err != nil && time.Since(e.troubled) > noticeDelay:
		return &backend.RankError{
			Message: fmt.Sprintf("the link with %s failed: %v", e.mesh.peers.Name(m.peer), s.err),
			Culprit: e.mesh.peers.Members[m.peer],
		}
	case s.err != nil || s.fd == noSocket:
	case !m.send:
		e.poll(s.fd, unix.POLLIN)
	case !m.started || m.moved < m.limit() || e.mesh.link(m.peer).out.current == m:
		e.poll(s.fd, unix.POLLOUT)
	}
	return nil
}

func (e *Exchange) poll(fd int, events int16) {
	// The kernel refuses a list longer than the limit on open files.
	if entry := (unix.PollFd{Fd: int32(fd), Events: events}); !slices.Contains(e.polls, entry) {
		e.polls = append(e.polls, entry)
	}
}

func (e *Exchange) pendingPeers() (ranks []int) {
	for _, m := range e.pending {
		ranks = append(ranks, m.peer)
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}
