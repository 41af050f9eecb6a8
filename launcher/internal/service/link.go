package service

import (
	"encoding/json"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
)

// Owns reports whether f travels between a Node and the Center.
func Owns(f wire.Frame) bool { return strings.HasPrefix(f.Type, "hub.") }

// Frames from a Node to the Center. Both ends are one build, so they have no
// versions. A request's ID is its ticket, which a linkAnswer names.
const (
	linkExchange = "hub.exchange" // exchangePart and a payload
	linkMeet     = "hub.meet"     // agentapi.Meet and a payload
	linkKV       = "hub.kv"       // agentapi.KV and a value
	linkStatus   = "hub.status"   // no body
	linkWithdraw = "hub.withdraw" // no body: the client that holds ticket ID has gone
	linkOpen     = "hub.open"     // worldRef: the node has members in the world
	linkDeparted = "hub.departed" // departure
	linkExited   = "hub.exited"   // departure, from every world
	linkBlame    = "hub.blame"    // blame
	linkWarn     = "hub.warn"     // agentapi.Warning
	linkFail     = "hub.fail"     // Failure
	linkMPI      = "hub.mpi"      // agentapi.MPIEvent
	linkTrace    = "hub.trace"    // spans
	linkAudit    = "hub.audit"    // auditLog and a payload
	linkStalled  = "hub.stalled"  // stall
	linkReport   = "hub.report"   // nodeReport, for the linkPoll with the same ID
)

// Frames from the Center to a Node.
const (
	linkAnswer = "hub.answer" // answer and a payload
	linkPoll   = "hub.poll"   // no body
)

// linkNotice (worldNotice) travels both ways.
const linkNotice = "hub.notice"

// Worlds that ranks join count up from 0. The others only scope exchanges.
const (
	// mpiWorld holds the barriers of PMI and the fences of PMIx.
	mpiWorld = -1
	// Shell collectives of several rounds take a world each, down from firstShellWorld.
	firstShellWorld = -2
)

type worldRef struct {
	World int
}

type exchangePart struct {
	agentapi.Exchange
	World, Rank int
	// Operation names the wait for the user.
	Operation string
	// Timeout, if positive, ends the wait. The part stays in the exchange.
	Timeout time.Duration
}

// answer settles requests of one node with Error, or else with Body.
type answer struct {
	Tickets []uint32
	Body    json.RawMessage `json:",omitempty"`
	Error   *agentapi.Error `json:",omitempty"`
	// World is where a shell collective continues.
	World int `json:",omitempty"`
}

type departure struct {
	World, Rank int
	// Message is a clause that names the rank.
	Message string
	// Clean says that the rank exited with status 0.
	Clean bool
}

type worldNotice struct {
	agentapi.Notice
	World int
	// Members limits who is told. Nil means everybody.
	Members []int `json:",omitempty"`
}

type blame struct {
	Rank, Culprit int
}

type spans struct {
	Rank  int
	Spans []agentapi.Span
}

// newFrame encodes one of this package's bodies, which cannot fail.
func newFrame(kind string, id uint32, body any, payload []byte) wire.Frame {
	f := wire.Frame{Type: kind, ID: id, Payload: payload}
	if body != nil {
		f.Body, _ = json.Marshal(body)
	}
	return f
}

// handle decodes f's body for a handler.
func handle[Body any](f wire.Frame, handler func(Body) error) error {
	var body Body
	if err := f.Decode(&body); err != nil {
		return err
	}
	return handler(body)
}

// outbox sends frames in order without making the poster wait, so that it can
// be used under a lock. It has a goroutine only while it has frames.
type outbox struct {
	send func(wire.Frame)

	mu      sync.Mutex
	queue   []wire.Frame
	drained chan struct{} // nil while idle
}

func (o *outbox) post(f wire.Frame) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = append(o.queue, f)
	if o.drained == nil {
		o.drained = make(chan struct{})
		go o.drain()
	}
}

func (o *outbox) drain() {
	for {
		o.mu.Lock()
		batch := o.queue
		o.queue = nil
		if len(batch) == 0 {
			close(o.drained)
			o.drained = nil
			o.mu.Unlock()
			return
		}
		o.mu.Unlock()
		for _, f := range batch {
			o.send(f)
		}
	}
}

// flush waits, at most for limit, until all that was posted has been sent.
func (o *outbox) flush(limit time.Duration) {
	o.mu.Lock()
	drained := o.drained
	o.mu.Unlock()
	if drained != nil {
		await(drained, limit)
	}
}

func await(done <-chan struct{}, limit time.Duration) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-done:
	case <-timer.C:
	}
}
