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
	typeHeartbeat wire.Message[wire.None] = "heartbeat"
	// typeAsleep says that the sender falls silent until further notice, or that it is back.
	typeAsleep wire.Message[bool] = "asleep"

	// defaultTimeout is how long a peer may be silent.
	defaultTimeout = 10 * time.Second
	// silentBeats heartbeats in a row must be missed before a peer is lost. They
	// are counted, not timed, so a machine that was frozen as a whole loses nobody.
	silentBeats = 10
	// flushTimeout bounds the wait for queued frames to leave.
	flushTimeout = 2 * time.Second
)

// Peer is one end of a stream between a coordinator and an agent. Its methods may be called concurrently.
type Peer struct {
	stream *listener
	conn   *wire.Conn
	outbox *queue.Queue[wire.Frame]
	asleep atomic.Bool
	// beats ticks silentBeats times in each timeout, which is a time.Duration.
	beats   *time.Ticker
	timeout atomic.Int64

	closing sync.Once
	closed  chan struct{}
	served  chan struct{}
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
	p.beats = time.NewTicker(defaultTimeout)
	p.SetTimeout(defaultTimeout)
	p.outbox = queue.New(func(f wire.Frame) {
		p.SendNow(f)
		if TypeOutput.Is(f) { // a guardian has passed it on
			f.Recycle()
		}
	})
	return p
}

// SetTimeout sets how long the other end may be silent, and with it the pace of heartbeats. Both ends must have the
// same. 0 means the default.
func (p *Peer) SetTimeout(timeout time.Duration) {
	if timeout <= 0 {
		timeout = defaultTimeout
	}
	p.timeout.Store(int64(timeout))
	p.beats.Reset(max(timeout/silentBeats, time.Millisecond))
}

// Send queues a frame, and never blocks.
func (p *Peer) Send(f wire.Frame) { p.outbox.Put(f) }

// SendNow sends a frame ahead of the queue, and keeps nothing of it.
func (p *Peer) SendNow(f wire.Frame) {
	_ = p.conn.Send(f) // Serve reports a broken stream, with a better reason
}

// Flush waits, for a short time at most, until the queue is empty.
func (p *Peer) Flush() {
	select {
	case <-p.outbox.Idle():
	case <-p.closed:
	case <-time.After(flushTimeout):
	}
}

// Part waits, for a short time at most, until the other end has acted on the
// last frame by closing. A TCP connection closed sooner could be reset with the frame unread.
func (p *Peer) Part() {
	select {
	case <-p.served:
	case <-time.After(flushTimeout):
	}
}

// Asleep tells the other end to expect no heartbeats, or to expect them again.
func (p *Peer) Asleep(asleep bool) { p.Send(typeAsleep.Frame(asleep)) }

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

// Serve sends heartbeats and gives each frame to handle. It
// returns the reason when the stream ends, handle fails, or the peer is silent.
func (p *Peer) Serve(timing Timing, handle func(wire.Frame) error) error {
	defer close(p.served)
	ended := make(chan error, 1)
	go func() { ended <- p.receive(handle) }()
	for missed := 0; missed < silentBeats; {
		select {
		case err := <-ended:
			return err
		case <-p.beats.C:
		}
		heard := p.stream.heard.Swap(false)
		if heard && timing == TimedOnceHeard {
			timing = Timed
		}
		missed++
		if heard || timing != Timed || p.asleep.Load() {
			missed = 0
		}
		if timing != TimedOnceHeard && !p.asleep.Load() { // otherwise nobody would read it
			p.Send(typeHeartbeat.Frame(wire.None{}))
		}
	}
	return fmt.Errorf("no heartbeat for %v", time.Duration(p.timeout.Load()))
}

func (p *Peer) receive(handle func(wire.Frame) error) error {
	for {
		f, err := p.conn.Receive()
		switch {
		case errors.Is(err, io.EOF) && errors.Unwrap(err) == nil:
			return errors.New("the connection has closed")
		case err != nil:
		case typeAsleep.Is(f):
			err = wire.Router{typeAsleep.To(p.asleep.Store)}.Dispatch(f)
		case !typeHeartbeat.Is(f):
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
