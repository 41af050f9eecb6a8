package output

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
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

	carried int
	large   []byte // the read buffer of an enlarged pipe
}

// openPair returns the two ends of a stream: a pseudo-terminal if one is wanted
// and to be had, so that stdio writes each line at once, and else a pipe.
func openPair(wantTerminal bool, display Display) (ours int, theirs *os.File, terminal bool, err error) {
	if wantTerminal {
		if ours, theirs, err = openTerminal(display); err == nil {
			return ours, theirs, true, nil
		}
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return 0, nil, false, fmt.Errorf("cannot make a pipe: %w", err)
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETFL, unix.O_NONBLOCK) // cannot fail on a new pipe
	return ends[0], os.NewFile(uintptr(ends[1]), "pipe"), false, nil
}

func openTerminal(display Display) (master int, slave *os.File, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	if master, err = unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0); err != nil {
		return 0, nil, err
	}
	defer func() {
		if err != nil {
			_ = unix.Close(master)
		}
	}()
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return master, nil, err
	}
	modes, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err != nil {
		return master, nil, err
	}
	modes.Oflag &^= unix.OPOST // the real terminal turns newlines into CR LF
	if err := errors.Join(
		unix.IoctlSetTermios(master, unix.TCSETS, modes), unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0), setSize(master, display),
	); err != nil {
		return master, nil, err
	}
	fd, err := unix.Open(fmt.Sprintf("/dev/pts/%d", number), flags, 0)
	if err != nil {
		return master, nil, err
	}
	return master, os.NewFile(uintptr(fd), "terminal"), nil
}

func setSize(fd int, display Display) error {
	return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: display.Rows, Col: display.Columns})
}

// poller gives each readable pipe a goroutine until it is empty again. It has
// its own one-shot epoll set, since Go's would wake for every write of a rank.
type poller struct {
	epollFD  int
	epoll    *os.File
	draining chan struct{}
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
	p := &poller{epollFD: fd, epoll: os.NewFile(uintptr(fd), "epoll"), draining: make(chan struct{}), pipes: map[int32]*pipe{}}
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
			if pipe := p.pipes[event.Fd]; pipe != nil && !pipe.busy && !pipe.terminal && pipe.carried == 0 && event.Events == unix.EPOLLHUP {
				p.remove(pipe) // it has ended unused, as most do
			} else {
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
	if pipe != nil && !pipe.busy {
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
	return unix.EpollCtl(p.epollFD, operation, pipe.fd, &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(pipe.fd)})
}

var buffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// read passes on a pipe's data until it is empty or has ended.
func (p *poller) read(pipe *pipe) {
	for budget := drainLimit; budget > 0; {
		// Only a pipe found empty after the ranks' end has had its last data read.
		last := p.isDraining()
		n, err := pipe.readOnce()
		switch {
		case last && n > 0:
			budget -= n
		case n > 0 && p.plentiful(pipe, n) || errors.Is(err, unix.EINTR):
		case n > 0:
			select {
			case <-time.After(pace):
			case <-p.draining:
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
		if enlarge(pipe.fd) {
			pipe.large = make([]byte, largeReadSize)
		}
	}
	pipe.carried += n
	return n >= readSize || n >= trickle && pipe.large == nil
}

// enlarge reports whether fd is a pipe that now holds largePipe bytes or more.
func enlarge(fd int) bool {
	size, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0)
	if err == nil && size < largePipe {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, largePipe)
	}
	return err == nil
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
	pipe.busy = p.isDraining()
	if !pipe.busy {
		_ = p.watch(pipe, unix.EPOLL_CTL_MOD) // it is in the set, so this cannot fail
	}
	return !pipe.busy
}

func (p *poller) isDraining() bool {
	select {
	case <-p.draining:
		return true
	default:
		return false
	}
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
	close(p.draining)
	for _, pipe := range p.pipes {
		p.startReader(pipe)
	}
	p.mu.Unlock()
	_ = p.epoll.Close() // holds no data
	p.readers.Wait()
}
