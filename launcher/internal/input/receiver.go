package input

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/queue"
)

// The kernel has no event for a pipe that has run empty, or for a reader that
// waits. The pauses between looks grow with the wait, within these bounds.
const shortestPause, longestPause = 100 * time.Microsecond, 50 * time.Millisecond

// Receiver feeds a rank's pipe during one attempt.
type Receiver struct {
	// Stdin is the rank's end. It stays open here, to show what is unread.
	Stdin *os.File

	peer   *nodeproto.Peer
	writer *os.File
	frames *queue.Queue[wire.Frame]
	closed chan struct{}
}

// NewReceiver makes the pipe. Answers go to peer.
func NewReceiver(peer *nodeproto.Peer) (*Receiver, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, fmt.Errorf("cannot make a pipe: %w", err)
	}
	r := &Receiver{Stdin: reader, peer: peer, writer: writer, closed: make(chan struct{})}
	r.frames = queue.New(r.handle)
	return r, nil
}

// Put takes a frame of the sender, without blocking.
func (r *Receiver) Put(f wire.Frame) { r.frames.Put(f) }

func (r *Receiver) handle(f wire.Frame) {
	switch {
	case nodeproto.TypeInputOffered.Is(f):
		pipe := process.PipeOf(r.Stdin)
		if r.await(func() bool { return awaited(pipe) }) {
			r.peer.Send(nodeproto.TypeInputTaken.Frame(0))
		}
	case len(f.Payload) == 0:
		_ = r.writer.Close() // it holds no data of its own
	default:
		written, _ := r.writer.Write(f.Payload) // it is cut short only by Close
		r.await(func() bool { return r.unread() == 0 })
		if taken := written - r.unread(); taken > 0 {
			r.peer.Send(nodeproto.TypeInputTaken.Frame(taken))
		}
	}
}

func (r *Receiver) unread() int { return process.Unread(int(r.Stdin.Fd())) }

// await reports whether holds became true before Close.
func (r *Receiver) await(holds func() bool) bool {
	for began := time.Now(); !holds(); {
		select {
		case <-r.closed:
			return false
		case <-time.After(min(shortestPause+time.Since(began)/4, longestPause)):
		}
	}
	return true
}

// Close queues the last answer. It is called once the rank's processes have ended.
func (r *Receiver) Close() {
	_ = r.writer.Close() // perhaps for the second time
	close(r.closed)
	<-r.frames.Idle()
	_ = r.Stdin.Close() // never written through
}

// awaited reports whether a process below this one waits to read pipe.
// One that hides its system calls, as a setuid program does, is taken to.
func awaited(pipe process.Pipe) bool {
	for _, info := range process.Descendants() {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", info.PID)) // the pattern is well formed
		for _, thread := range threads {
			fds, err := awaitedDescriptors(thread)
			if errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) && !kernelShowsCalls() {
				return true
			}
			if slices.ContainsFunc(fds, func(fd int) bool { return info.Pipe(fd) == pipe }) {
				return true
			}
		}
	}
	return false
}

func kernelShowsCalls() bool { return unix.Access("/proc/self/syscall", unix.F_OK) == nil }

// olderCalls maps the calls that only amd64 has to the ones whose first arguments are the same.
var olderCalls = map[int]int{7: unix.SYS_PPOLL, 23: unix.SYS_PSELECT6, 232: unix.SYS_EPOLL_PWAIT}

// awaitedDescriptors lists what the thread, a folder in /proc, is blocked on reading.
func awaitedDescriptors(thread string) ([]int, error) {
	text, err := os.ReadFile(thread + "/syscall")
	if err != nil {
		return nil, err
	}
	var call int
	var first, second uint64
	if n, _ := fmt.Sscanf(string(text), "%d 0x%x 0x%x", &call, &first, &second); n < 3 { // it is running
		return nil, nil
	}
	if newer, older := olderCalls[call]; older && runtime.GOARCH == "amd64" {
		call = newer
	}
	const mostWatched = 1024
	var fds []int
	switch call {
	case unix.SYS_READ, unix.SYS_READV, unix.SYS_PREADV2, unix.SYS_SPLICE, unix.SYS_TEE:
		fds = append(fds, int(int32(first)))
	case unix.SYS_PPOLL:
		watched := make([]unix.PollFd, min(uint32(second), mostWatched))
		err = readMemory(thread, first, watched)
		for _, entry := range watched {
			fds = append(fds, int(entry.Fd))
		}
	case unix.SYS_PSELECT6:
		count := int(min(uint32(first), mostWatched))
		set := make([]byte, (count+7)/8)
		err = readMemory(thread, second, set)
		for fd := range count {
			if set[fd/8]>>(fd%8)&1 == 1 {
				fds = append(fds, fd)
			}
		}
	case unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2:
		text, err = os.ReadFile(fmt.Sprintf("%s/fdinfo/%d", thread, int32(first)))
		for line := range strings.Lines(string(text)) {
			var fd int
			if n, _ := fmt.Sscanf(line, "tfd: %d", &fd); n == 1 {
				fds = append(fds, fd)
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return fds, nil
}

func readMemory(thread string, address uint64, into any) error {
	memory, err := os.Open(thread + "/mem")
	if err != nil {
		return err
	}
	defer memory.Close()
	if _, err := memory.Seek(int64(address), 0); err != nil {
		return err
	}
	return binary.Read(memory, binary.NativeEndian, into)
}
