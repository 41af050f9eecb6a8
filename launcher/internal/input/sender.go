// Package input relays gorun's stdin to a rank that cannot inherit it, and
// takes from it only what the rank reads.
//
// A [Sender] sends a copy of the input's first bytes. The agent's [Receiver]
// puts them in the rank's pipe and reports how many the rank has read, and only
// those are then taken. A terminal shows nothing without giving it up, so it is
// read only once the receiver has seen the rank wait for input.
package input

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
)

// backgroundPause is the time between looks at whether the job has its terminal back.
const backgroundPause = 200 * time.Millisecond

// pollTimeout, in milliseconds, is how long a sender that waits for input may outlast its Stop.
const pollTimeout = 1000

// Source is a job's input. It outlasts attempts, as it may hold what a rank has left unread.
type Source struct {
	file *os.File
	fd   int

	opening sync.Once
	opened  source
	err     error
}

// NewSource leaves file untouched until a [Sender] is made.
func NewSource(file *os.File) *Source { return &Source{file: file, fd: int(file.Fd())} }

// Close leaves the file open. All senders must have been stopped.
func (s *Source) Close() {
	s.opening.Do(func() {}) // too late for a sender that has yet to begin
	if p, ok := s.opened.(*pipe); ok {
		_, _ = unix.Close(p.scratch[0]), unix.Close(p.scratch[1])
	}
}

// Sender relays a Source during one attempt. It must be stopped before another is made.
type Sender struct {
	*Source
	peer     *nodeproto.Peer
	answered chan struct{}
	running  context.Context
	stop     context.CancelFunc

	// mu is held while the source is used.
	mu       sync.Mutex
	underWay int
}

// NewSender begins to relay to the agent behind peer, which has been sent its Start.
// fail is told if the input cannot be read, since the rank would take a part for the whole.
func NewSender(from *Source, peer *nodeproto.Peer, fail func(error)) *Sender {
	s := &Sender{Source: from, peer: peer, answered: make(chan struct{}, 1)}
	s.running, s.stop = context.WithCancel(context.Background())
	go func() {
		if err := s.run(); err != nil {
			fail(fmt.Errorf("cannot read stdin: %w", err))
		}
	}()
	return s
}

func (s *Sender) run() error {
	s.opening.Do(func() { s.opened, s.err = openSource(s.fd) })
	if s.err != nil {
		return s.err
	}
	_, err := unix.IoctlGetTermios(s.fd, unix.TCGETS)
	terminal, buffer := err == nil, make([]byte, chunkSize)
	for !s.isStopped() {
		if terminal && !s.awaitDemand() {
			continue
		}
		switch size, err := s.send(buffer); {
		case errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR):
			readable(s.fd, pollTimeout)
		case size == 0:
			return err
		default:
			s.awaitAnswer()
		}
	}
	return nil
}

// awaitDemand reports whether something has been typed, and the rank waits for it.
func (s *Sender) awaitDemand() bool {
	s.mu.Lock()
	terminal, _ := s.opened.(*device)
	held := terminal != nil && len(terminal.held) > 0
	s.mu.Unlock()
	if held {
		return true
	}
	if !readable(s.fd, pollTimeout) || s.isStopped() {
		return false
	}
	s.peer.Send(nodeproto.TypeInputOffered.Frame(wire.None{}))
	s.awaitAnswer()
	if !output.StdinUsable(s.file) { // after Ctrl-Z and bg, a read would suspend the job
		time.Sleep(backgroundPause)
		return false
	}
	return true
}

// send passes on the input's first bytes, or its end, and returns their number.
func (s *Sender) send(buffer []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopped() {
		return 0, nil
	}
	size, err := s.opened.peek(buffer)
	if errors.Is(err, unix.EBADF) || errors.Is(err, unix.EISDIR) { // no input at all, as nohup leaves it
		size = 0
	} else if err != nil {
		return 0, err
	}
	s.underWay = size
	s.peer.Send(nodeproto.TypeInput.Frame(wire.None{}).With(0, slices.Clone(buffer[:size])))
	return size, nil
}

func (s *Sender) awaitAnswer() {
	select {
	case <-s.answered:
	case <-s.running.Done():
	}
}

// Taken handles the receiver's answer: it takes size bytes from the input. It also works after Stop.
func (s *Sender) Taken(size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if taken := min(size, s.underWay); taken > 0 {
		s.opened.take(taken)
	}
	s.underWay = 0
	select {
	case s.answered <- struct{}{}:
	default:
	}
}

// Stop ends the sending.
func (s *Sender) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stop()
}

func (s *Sender) isStopped() bool { return s.running.Err() != nil }
