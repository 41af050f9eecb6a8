package nodeproto

import (
	"bytes"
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
	// typeHeartbeat carries the number of beats that its sender has missed, so that both
	// ends give up together even if only one direction fails.
	typeHeartbeat wire.Message[int64] = "heartbeat"
	// typeAsleep says that the sender falls silent until further notice, or that it is back.
	typeAsleep wire.Message[bool] = "asleep"

	// DefaultTimeout is how long a peer may be silent.
	DefaultTimeout = 2 * time.Minute
	// Heartbeats are longestBeat apart, or closer so that fewestBeats fit into the timeout. Missed
	// ones are counted, not timed, so a machine that was frozen as a whole loses nobody.
	longestBeat, fewestBeats = time.Second, 10
	// quietBeats missed in a row make a peer quiet.
	quietBeats = 5
	// upstreamLead is how many beats an end that still runs has for acting on its upstream's silence by itself.
	upstreamLead = 2
	// flushTimeout bounds the wait for queued frames to leave.
	flushTimeout = 2 * time.Second
)

// ErrSilent is why a peer is lost when its timeout has passed.
var ErrSilent = errors.New("no heartbeat")

// Link is a stream that outlasts its connections. A [Peer] tells such a stream when to look for a new one.
type Link interface {
	SetQuiet(quiet bool)
	// Broken reports whether it has no connection.
	Broken() bool
	// Keep writes parts that never change again, without copying them.
	Keep(parts ...[]byte) error
}

// Peer is one end of a stream between a coordinator and an agent. Its methods may be called concurrently.
type Peer struct {
	// OnQuiet, if set before Serve, is told when the other end falls silent, and when it is heard again.
	OnQuiet func(quiet bool)
	// Upstream, if set before Serve, is the peer on whose behalf this end speaks. Its silence is passed on, so that
	// the other end gives up in time even if this process is stopped meanwhile.
	Upstream *Peer

	stream  *listener
	link    Link // nil for a plain stream
	conn    *wire.Conn
	outbox  *queue.Queue[wire.Frame]
	asleep  atomic.Bool
	beats   *time.Ticker
	timeout atomic.Int64 // a time.Duration
	// missedThere is the count in the other end's last heartbeat, and overdue its sum with this end's.
	missedThere, overdue atomic.Int64
	// timed overrides Serve's timing. handling says that nothing is read because a frame is being handled.
	timed, handling atomic.Bool
	// excused says that this end has announced its next silence, and stall is what [Peer.Stall] returns.
	excused atomic.Bool
	stall   atomic.Int64

	closing sync.Once
	closed  chan struct{}
	served  chan struct{}
}

// listener notes any bytes that arrive, so that a long frame on a slow link counts as life.
type listener struct {
	io.ReadWriteCloser
	heard atomic.Bool
	last  atomic.Pointer[time.Time]
}

func (l *listener) Read(p []byte) (int, error) {
	n, err := l.ReadWriteCloser.Read(p)
	if n > 0 {
		l.heard.Store(true)
		l.last.Store(new(time.Now()))
	}
	return n, err
}

// NewPeer takes over stream.
func NewPeer(stream io.ReadWriteCloser) *Peer {
	p := &Peer{stream: &listener{ReadWriteCloser: stream}, closed: make(chan struct{}), served: make(chan struct{})}
	if wrapper, ok := stream.(interface{ Unwrap() io.ReadWriteCloser }); ok {
		stream = wrapper.Unwrap()
	}
	p.link, _ = stream.(Link)
	p.stream.last.Store(new(time.Now()))
	p.conn = wire.NewConn(p.stream)
	p.beats = time.NewTicker(DefaultTimeout)
	p.SetTimeout(DefaultTimeout)
	p.outbox = queue.New(func(f wire.Frame) {
		if TypeOutput.Is(f) { // a guardian has passed it on
			p.SendNow(f)
			f.Recycle()
		} else {
			p.write(f)
		}
	})
	return p
}

// SetTimeout sets how long the other end may be silent, and with it the pace of heartbeats. Both ends must have the
// same. 0 means the default.
func (p *Peer) SetTimeout(timeout time.Duration) {
	if timeout <= 0 {
		timeout = DefaultTimeout
	}
	p.timeout.Store(int64(timeout))
	p.beats.Reset(p.beat())
}

// SetTimed makes the timing [Timed] from here on.
func (p *Peer) SetTimed() { p.timed.Store(true) }

// Timeout returns how long the other end may be silent.
func (p *Peer) Timeout() time.Duration { return time.Duration(p.timeout.Load()) }

func (p *Peer) beat() time.Duration {
	return max(min(p.Timeout()/fewestBeats, longestBeat), time.Millisecond)
}

// FenceTime is how much later than this end the other may give up, plus the time that it takes to kill its ranks.
func (p *Peer) FenceTime() time.Duration { return 3*p.beat() + 2*time.Second }

// LastHeard returns when bytes last arrived.
func (p *Peer) LastHeard() time.Time { return *p.stream.last.Load() }

// Send queues a frame, whose memory must not change afterwards. It never blocks.
func (p *Peer) Send(f wire.Frame) { p.outbox.Put(f) }

// SendNow sends a frame ahead of the queue, and keeps nothing of it.
func (p *Peer) SendNow(f wire.Frame) {
	if p.link != nil {
		f.Body, f.Payload = bytes.Clone(f.Body), bytes.Clone(f.Payload)
	}
	p.write(f)
}

// write leaves errors to Serve, which has a better reason for a broken stream.
func (p *Peer) write(f wire.Frame) {
	if p.link == nil {
		_ = p.conn.Send(f)
	} else if head, err := f.AppendHead(nil); err == nil {
		_ = p.link.Keep(head, f.Body, f.Payload)
	}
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
func (p *Peer) Asleep(asleep bool) {
	if asleep {
		p.excused.Store(true)
	}
	p.Send(typeAsleep.Frame(asleep))
}

// Stall returns for how long this process has just stood still, if the other end may have given up on it for that.
func (p *Peer) Stall() time.Duration { return time.Duration(p.stall.Load()) }

// watchStalls returns what Serve calls whenever it wakes.
func (p *Peer) watchStalls() func() {
	woke, forget := time.Now(), time.Time{}
	return func() {
		now := time.Now()
		if gap := now.Sub(woke); gap > p.Timeout()-2*p.beat() && !p.excused.Swap(false) {
			p.stall.Store(int64(gap))
			forget = now.Add(2 * p.Timeout())
		} else if now.After(forget) {
			p.stall.Store(0)
		}
		woke = now
	}
}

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
	wake := p.watchStalls()
	for missed, quiet := int64(0), false; missed+p.missedThere.Load() < int64(p.Timeout()/p.beat()); {
		select {
		case err := <-ended:
			wake()
			return err
		case <-p.beats.C:
			wake()
		}
		heard := p.stream.heard.Swap(false)
		if heard && timing == TimedOnceHeard || p.timed.Load() {
			timing = Timed
		}
		missed++
		excused := timing != Timed || p.asleep.Load() || p.handling.Load()
		if heard || excused && (p.link == nil || !p.link.Broken()) {
			missed = 0
		}
		if p.link != nil {
			p.link.SetQuiet(missed >= quietBeats)
		}
		if quiet != (missed >= quietBeats) && p.OnQuiet != nil {
			quiet = !quiet
			p.OnQuiet(quiet)
		}
		p.overdue.Store(missed + p.missedThere.Load())
		told := missed
		if p.Upstream != nil {
			told = max(told, p.Upstream.overdue.Load()-upstreamLead)
		}
		if timing != TimedOnceHeard && !p.asleep.Load() { // otherwise nobody would read it
			p.Send(typeHeartbeat.Frame(told))
		}
	}
	return fmt.Errorf("%w for %v", ErrSilent, p.Timeout())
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
		case typeHeartbeat.Is(f):
			err = wire.Router{typeHeartbeat.To(p.missedThere.Store)}.Dispatch(f)
		default:
			p.handling.Store(true)
			err = handle(f)
			p.handling.Store(false)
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
