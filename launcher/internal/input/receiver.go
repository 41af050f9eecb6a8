package input

import (
	"fmt"
	"os"
	"time"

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
