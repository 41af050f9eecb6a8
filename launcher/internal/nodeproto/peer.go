package nodeproto

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/queue"
)

const (
	typeHeartbeat = "heartbeat"
	// typeAsleep says that the sender falls silent until further notice, or that it is back.
	typeAsleep = "asleep" // bool

	// silentBeats heartbeats in a row must be missed before a peer is lost. They
	// are counted, not timed, so a machine that was frozen as a whole loses nobody.
	silentBeats = 10
	// flushPatience bounds the wait for queued frames to leave.
	flushPatience = 2 * time.Second
)

// Peer is one end of a stream between a coordinator and an agent. Its methods may be called concurrently.
type Peer struct {
	stream *listener
	conn   *wire.Conn
	outbox *queue.Queue[outgoing]
	asleep atomic.Bool

	closing sync.Once
	closed  chan struct{}
	served  chan struct{}
}

type outgoing struct {
	frame wire.Frame
	body  any
}

// listener notes any bytes that arrive, so that a long frame on a slow link counts as life.
type listener struct {
	io.ReadWriteCloser
	heard atomic.Bool
}

func (l *listener) Read(p []byte) (int, error) {
	n, err := l.ReadWriteCloser.Read(p)
	if n > 0 {
		l.heard.Store(true)
	}
	return n, err
}

// NewPeer takes over stream.
func NewPeer(stream io.ReadWriteCloser) *Peer {
	p := &Peer{stream: &listener{ReadWriteCloser: stream}, closed: make(chan struct{}), served: make(chan struct{})}
	p.conn = wire.NewConn(p.stream)
	p.outbox = queue.New(func(o outgoing) {
		if p.SendNow(o.frame, o.body); o.frame.Type == TypeOutput { // a guardian has passed it on
			o.frame.Recycle()
		}
	})
	return p
}

// Send queues a frame of the given type. body, which may be nil, must not change afterwards.
func (p *Peer) Send(frameType string, body any) { p.Pass(wire.Frame{Type: frameType}, body) }

// Pass is Send for a whole frame.
func (p *Peer) Pass(f wire.Frame, body any) { p.outbox.Put(outgoing{f, body}) }

// SendNow sends a frame ahead of the queue, and keeps nothing of it.
func (p *Peer) SendNow(f wire.Frame, body any) {
	_ = p.conn.Send(f, body) // Serve reports a broken stream, with a better reason
}

// Flush waits, for a short time at most, until the queue is empty.
func (p *Peer) Flush() {
	select {
	case <-p.outbox.Idle():
	case <-p.closed:
	case <-time.After(flushPatience):
	}
}

// Part waits, for a short time at most, until the other end has acted on the
// last frame by closing. A TCP connection closed sooner could be reset with the frame unread.
func (p *Peer) Part() {
	select {
	case <-p.served:
	case <-time.After(flushPatience):
	}
}

// Asleep tells the other end to expect no heartbeats, or to expect them again.
func (p *Peer) Asleep(asleep bool) { p.Send(typeAsleep, asleep) }

// Timing says whether silence loses a peer.
type Timing int

// The timings.
const (
	// Untimed suits a stream that is sure to end when its peer dies.
	Untimed Timing = iota
	// Timed counts silence from the start.
	Timed
	// TimedOnceHeard lets the other end take any time over its first frame.
	TimedOnceHeard
)

// Serve sends a heartbeat each second and gives each frame to handle. It
// returns the reason when the stream ends, handle fails, or the peer is silent.
func (p *Peer) Serve(timing Timing, handle func(wire.Frame) error) error {
	defer close(p.served)
	ended := make(chan error, 1)
	go func() { ended <- p.receive(handle) }()
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for missed := 0; missed < silentBeats; {
		select {
		case err := <-ended:
			return err
		case <-ticker.C:
		}
		heard := p.stream.heard.Swap(false)
		if heard && timing == TimedOnceHeard {
			timing = Timed
		}
		if missed++; heard || timing != Timed || p.asleep.Load() {
			missed = 0
		}
		if timing != TimedOnceHeard && !p.asleep.Load() { // otherwise nobody would read it
			p.Send(typeHeartbeat, nil)
		}
	}
	return fmt.Errorf("no heartbeat for %v", silentBeats*time.Second)
}

func (p *Peer) receive(handle func(wire.Frame) error) error {
	for {
		f, err := p.conn.Receive()
		switch {
		case errors.Is(err, io.EOF) && errors.Unwrap(err) == nil:
			return errors.New("the connection has closed")
		case err != nil:
		case f.Type == typeAsleep:
			err = Handle(f, p.asleep.Store)
		case f.Type != typeHeartbeat:
			err = handle(f)
		}
		if err != nil {
			return err
		}
	}
}

// Close closes the stream, and drops what is still queued.
func (p *Peer) Close() {
	p.closing.Do(func() {
		close(p.closed)
		_ = p.conn.Close() // nothing more can be done for it
	})
}
