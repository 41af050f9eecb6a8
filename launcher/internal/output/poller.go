package output

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/process"
)

const (
	// readSize is the most that one read takes, and largeReadSize that of an enlarged pipe.
	readSize, largeReadSize = 64 << 10, 192 << 10
	// After a read of less than trickle, a pipe is left to fill for pace. A rank
	// that writes one line at a time then wakes the agent once for many lines.
	trickle = 2048
	pace    = time.Millisecond
	// A pipe that has carried busyAfter bytes is enlarged, so that it can be left to fill
	// until 64 KiB are there. Few are, as the kernel limits each user's pipe memory.
	busyAfter     = 256 << 10
	largePipe     = 512 << 10
	maxLargePipes = 16
	// drainLimit ends the last reading of a pipe that an outsider keeps filling. No pipe holds more by default.
	drainLimit = 1 << 20
)

// pipe is the agent's end of one of a rank's streams.
type pipe struct {
	fd       int
	terminal bool
	sinks    fanOut
	busy     bool // a goroutine reads it; guarded by the poller's lock

	early   []byte // what was read while it was [Held]
	carried int
	large   []byte // the read buffer of an enlarged pipe
}

// poller gives each readable pipe a goroutine until it is empty again. It has
// its own one-shot epoll set, since Go's would wake for every write of a rank.
type poller struct {
	epollFD int
	epoll   *os.File
	// running ends when the last reading begins.
	running  context.Context
	stop     context.CancelFunc
	readers  sync.WaitGroup
	enlarged atomic.Int32

	mu    sync.Mutex
	pipes map[int32]*pipe
}

func newPoller() (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("cannot watch the ranks' output: %w", err)
	}
	_ = unix.SetNonblock(fd, true) // only so that Go's own poller takes it
	p := &poller{epollFD: fd, epoll: os.NewFile(uintptr(fd), "epoll"), pipes: map[int32]*pipe{}}
	p.running, p.stop = context.WithCancel(context.Background())
	raw, err := p.epoll.SyscallConn()
	if err != nil {
		return nil, errors.Join(err, p.epoll.Close())
	}
	go func() { _ = raw.Read(p.dispatch) }() // ends when the set is closed
	return p, nil
}

// dispatch starts readers for all ready pipes, and asks to be called again.
func (p *poller) dispatch(uintptr) (done bool) {
	var events [64]unix.EpollEvent
	for {
		n, err := unix.EpollWait(p.epollFD, events[:], 0)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		p.mu.Lock()
		for _, event := range events[:max(n, 0)] {
			switch pipe := p.pipes[event.Fd]; {
			case pipe == nil || pipe.busy:
			case !pipe.terminal && pipe.carried == 0 && event.Events == unix.EPOLLHUP:
				p.remove(pipe) // it has ended unused, as most do
			default:
				p.startReader(pipe)
			}
		}
		p.mu.Unlock()
		if n < len(events) {
			return false
		}
	}
}

func (p *poller) startReader(pipe *pipe) {
	if !pipe.busy {
		pipe.busy = true
		p.readers.Go(func() { p.read(pipe) })
	}
}

func (p *poller) add(pipe *pipe) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.watch(pipe, unix.EPOLL_CTL_ADD); err != nil {
		return fmt.Errorf("cannot watch a rank's output: %w", err)
	}
	p.pipes[int32(pipe.fd)] = pipe
	return nil
}

func (p *poller) watch(pipe *pipe, operation int) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(pipe.fd)}
	return unix.EpollCtl(p.epollFD, operation, pipe.fd, &event)
}

var buffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// read passes on a pipe's data until it is empty or has ended.
func (p *poller) read(pipe *pipe) {
	for budget := drainLimit; budget > 0; {
		// Only a pipe found empty after the ranks' end has had its last data read.
		last := p.running.Err() != nil
		n, err := pipe.readOnce()
		switch {
		case last && n > 0:
			budget -= n
		case n > 0 && p.plentiful(pipe, n) || errors.Is(err, unix.EINTR):
		case n > 0:
			select {
			case <-time.After(pace):
			case <-p.running.Done():
			}
		case last || !errors.Is(err, unix.EAGAIN):
			budget = 0
		case p.rest(pipe):
			return
		}
	}
	for _, sink := range pipe.sinks {
		sink.flush()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.remove(pipe)
}

// remove needs the lock.
func (p *poller) remove(pipe *pipe) {
	delete(p.pipes, int32(pipe.fd))
	_ = unix.Close(pipe.fd) // only read from
}

// plentiful reports whether a read of n bytes should be followed by the next at once.
func (p *poller) plentiful(pipe *pipe, n int) bool {
	if pipe.carried < busyAfter && pipe.carried+n >= busyAfter && !pipe.terminal && p.enlarged.Add(1) <= maxLargePipes {
		if process.EnlargePipe(pipe.fd, largePipe) {
			pipe.large = make([]byte, largeReadSize)
		}
	}
	pipe.carried += n
	return n >= readSize || n >= trickle && pipe.large == nil
}

func (pipe *pipe) readOnce() (int, error) {
	buffer := pipe.large
	if buffer == nil {
		shared := buffers.Get().(*[readSize]byte)
		defer buffers.Put(shared)
		buffer = shared[:]
	}
	n, err := unix.Read(pipe.fd, buffer)
	if n > 0 {
		_, _ = pipe.sinks.Write(buffer[:n]) // never fails
	}
	return n, err
}

// rest hands an empty pipe back to the epoll set, unless draining has begun.
func (p *poller) rest(pipe *pipe) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	pipe.busy = p.running.Err() != nil
	if !pipe.busy {
		_ = p.watch(pipe, unix.EPOLL_CTL_MOD) // it is in the set, so this cannot fail
	}
	return !pipe.busy
}

func (p *poller) resize(display Display) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pipe := range p.pipes {
		if pipe.terminal {
			_ = setSize(pipe.fd, display) // a stale size does no harm
		}
	}
}

// drain reads each pipe to its present end, and closes it.
func (p *poller) drain() {
	p.mu.Lock()
	p.stop()
	for _, pipe := range p.pipes {
		p.startReader(pipe)
	}
	p.mu.Unlock()
	_ = p.epoll.Close() // holds no data
	p.readers.Wait()
}
