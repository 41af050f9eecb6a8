// Package tcp carries a communicator's messages between nodes, over TCP.
//
// A link is one connection, used in one direction and dialled by the sender
// when it is first needed. A sender so never has unread input, which would make
// closing discard what it has sent. There are no threads in the data path: the
// goroutines that wait for messages read and write the sockets themselves, for
// each other too.
package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/liveness"
)

// Mesh holds one rank's links on one communicator. Its methods may be called concurrently.
type Mesh struct {
	// Addresses holds each rank's Listener.Address. Set it before the first Run.
	Addresses []string

	listener *Listener
	peers    *liveness.Group
	patience ipc.Patience
	links    []atomic.Pointer[link] // by rank
	closed   context.Context
	close    context.CancelFunc

	sleepMu  sync.Mutex
	sleepers map[*Exchange]struct{}
}

// link holds both directions with one peer.
type link struct {
	in  inbound
	out outbound
}

const noSocket = -1

// Open starts to accept a group's links. patience is that for waits within the node.
func (l *Listener) Open(group *liveness.Group, patience ipc.Patience) *Mesh {
	patience.Spins /= 8 // each check is a system call
	m := &Mesh{
		listener: l, peers: group, patience: patience,
		links: make([]atomic.Pointer[link], len(group.Members)), sleepers: map[*Exchange]struct{}{},
	}
	m.closed, m.close = context.WithCancel(context.Background())
	l.mu.Lock()
	defer l.mu.Unlock()
	l.meshes[group.ID] = m
	return m
}

// Close closes the links. What was sent still arrives. No Run may be in progress.
func (m *Mesh) Close() {
	m.listener.mu.Lock()
	delete(m.listener.meshes, m.peers.ID)
	m.listener.mu.Unlock()
	m.close()
	for rank := range m.links {
		if l := m.links[rank].Load(); l != nil {
			l.in.close()
			l.out.close()
		}
	}
}

func (m *Mesh) link(rank int) *link {
	if m.links[rank].Load() == nil {
		m.links[rank].CompareAndSwap(nil,
			&link{in: inbound{socket: socket{fd: noSocket}}, out: outbound{socket: socket{fd: noSocket}}})
	}
	return m.links[rank].Load()
}

// admit makes conn the link that h describes, and reports whether there was room for it.
func (m *Mesh) admit(h *hello, conn net.Conn) bool {
	if int(h.To) != m.peers.Rank || int(h.From) >= len(m.links) {
		return false
	}
	defer m.Wake()
	in := &m.link(int(h.From)).in
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.fd != noSocket || m.closed.Err() != nil {
		return false
	}
	fd, err := duplicate(conn)
	if err != nil {
		m.peers.Fail(fmt.Errorf("accept a link from %s: %w", m.peers.Name(int(h.From)), withRemedy(err)))
		return false
	}
	in.fd, in.space = fd, make([]byte, readAhead)
	return true
}

func (m *Mesh) dial(rank int, out *outbound) {
	h := &hello{Comm: m.peers.ID, From: uint32(m.peers.Rank), To: uint32(rank)}
	fd, err := connect(m.closed, m.Addresses[rank], m.listener.secret, h)
	defer m.Wake()
	out.mu.Lock()
	defer out.mu.Unlock()
	switch {
	case err != nil:
		out.err = withRemedy(err)
	case m.closed.Err() != nil:
		_ = unix.Close(fd) // nothing was sent
	default:
		out.fd = fd
	}
}

func withRemedy(err error) error {
	if errors.Is(err, unix.EMFILE) {
		return fmt.Errorf("%w: raise the limit on open files (ulimit -n)", err)
	}
	return fmt.Errorf("%w: let the nodes reach each other's TCP ports, or choose another network with --interface", err)
}

// Wake makes every waiting Run look at its messages and at the group again.
func (m *Mesh) Wake() {
	m.sleepMu.Lock()
	defer m.sleepMu.Unlock()
	for e := range m.sleepers {
		_, _ = unix.Write(e.alarm, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // fails only if it is already set
	}
}

// socket is what both directions of a link have.
type socket struct {
	mu sync.Mutex
	fd int
	// err says why nothing more will pass.
	err error
}

func (s *socket) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fd != noSocket {
		// A forked child may hold the descriptor too. Neither call loses data by failing.
		_ = unix.Shutdown(s.fd, unix.SHUT_WR)
		_ = unix.Close(s.fd)
	}
	s.fd, s.err = noSocket, net.ErrClosed
}
