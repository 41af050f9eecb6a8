package service

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/queue"
)

// flushTimeout bounds the waits for last messages, which only a stuck link prolongs.
const flushTimeout = 2 * time.Second

// Node is what the features of one node share: its ranks, its link to the job
// server and its lifetime. Its methods may be called concurrently.
type Node struct {
	Job    *Job
	Number int
	// Ranks holds the ranks that the node starts with, in the order of their local ranks.
	Ranks []*Rank
	// Context ends when the node closes, which then waits for Tasks.
	Context context.Context
	Tasks   sync.WaitGroup

	byNumber   map[int]*Rank
	out        *queue.Queue[wire.Frame]
	mu         sync.Mutex
	all        *Job    // with the ranks that have been spawned
	spawned    []*Rank // ascending
	lastTicket uint32
	pending    map[uint32]func(Answer)
}

// NewNode returns the node with that number. send takes frames to the job server.
func NewNode(ctx context.Context, job *Job, number int, send func(wire.Frame)) *Node {
	n := &Node{Job: job, Number: number, Context: ctx, out: queue.New(send), pending: map[uint32]func(Answer){}}
	n.all, n.byNumber = job, map[int]*Rank{}
	for _, rank := range job.RanksOn(number) {
		n.byNumber[rank] = n.newRank(rank)
		n.Ranks = append(n.Ranks, n.byNumber[rank])
	}
	return n
}

func (n *Node) newRank(number int) *Rank {
	return &Rank{Number: number, host: n.Host(), Ended: make(chan struct{})}
}

// Host returns the node's name.
func (n *Node) Host() string { return n.Job.Hosts[n.Number] }

// Socket returns the name of the agent's socket.
func (n *Node) Socket() string { return agentapi.SocketName(n.Job.ID, n.Job.Attempt, n.Number) }

// Rank returns one of the node's ranks, or nil.
func (n *Node) Rank(number int) *Rank {
	if rank := n.byNumber[number]; rank != nil {
		return rank
	}
	return n.spawnedRank(number)
}

// ClaimedRank returns the rank that a client says it is, which may not be a spawned one.
func (n *Node) ClaimedRank(number int) (*Rank, error) {
	if n.byNumber[number] == nil {
		return nil, fmt.Errorf("rank %d does not run on this node: pass the GORUN_* variables on unchanged", number)
	}
	return n.Rank(number), nil
}

// Tell queues a message for the job server.
func (n *Node) Tell(f wire.Frame) { n.out.Put(f) }

// Warn shows the user a text, once a job.
func (n *Node) Warn(format string, args ...any) { n.Tell(TypeWarn.Frame(fmt.Sprintf(format, args...))) }

// Fail ends the job with that exit code. culprit may be agentapi.NoRank.
func (n *Node) Fail(culprit, code int, format string, args ...any) {
	n.Ask(TypeFail.Frame(Failure{Rank: culprit, Code: code, Message: fmt.Sprintf(format, args...)}), nil, nil)
}

// Ask queues a request for the job server, and returns its ticket. answered may be nil, and must not block.
func (n *Node) Ask(request wire.Frame, payload []byte, answered func(Answer)) uint32 {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lastTicket = max(n.lastTicket+1, 1)
	n.pending[n.lastTicket] = answered
	n.Tell(request.With(n.lastTicket, payload))
	return n.lastTicket
}

// Settle handles [TypeAnswer].
func (n *Node) Settle(answer Answer, f wire.Frame) error {
	answer.Payload = f.Payload
	for _, ticket := range answer.Tickets[n.Number] {
		n.mu.Lock()
		answered := n.pending[ticket]
		delete(n.pending, ticket)
		n.mu.Unlock()
		if answered != nil {
			answered(answer)
		}
	}
	return nil
}

// Flush waits, for a short time at most, until all that is queued has been sent.
func (n *Node) Flush() { await(n.out.Idle()) }

// CloseAtEnd closes c when the node closes, unless the result is called first.
func (n *Node) CloseAtEnd(c io.Closer) (release func() bool) {
	return context.AfterFunc(n.Context, func() { _ = c.Close() }) // its user notices
}

// Serve starts a task for each of the listener's connections. The caller closes the listener.
func (n *Node) Serve(listener net.Listener, serve func(net.Conn)) {
	accepted := func(conn net.Conn) { n.Tasks.Go(func() { serve(conn) }) }
	failed := func(err error) { n.Warn("the agent cannot accept a connection (see ulimit -n): %v", err) }
	n.Tasks.Go(func() { Accept(listener, accepted, failed) })
}

func await(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(flushTimeout):
	}
}

// Rank is one of a node's ranks. Its methods may be called concurrently.
type Rank struct {
	Number int
	// PID is 0 until the rank has started.
	PID atomic.Int64
	// Ended is closed by End.
	Ended chan struct{}

	host   string
	exit   atomic.Value // a string
	inputs sync.Map     // from each connection to a channel that its reader closes
}

// input is a connection from a rank.
type input interface{ CloseRead() error }

// Name returns the subject of a sentence about the rank.
func (r *Rank) Name() string { return nameRank(r.Number, r.host, int(r.PID.Load())) }

// Departure completes a sentence about the rank.
func (r *Rank) Departure(predicate string) Departure {
	return Departure{r.Number, r.Name() + " " + predicate}
}

// Exit returns a predicate that says how the rank ended, or "" before it has.
func (r *Rank) Exit() string {
	how, _ := r.exit.Load().(string)
	return how
}

// End records how the rank ended, and reports whether that is news.
func (r *Rank) End(how string) bool {
	news := r.exit.CompareAndSwap(nil, how)
	if news {
		close(r.Ended)
	}
	return news
}

// AddInput names a connection for Drain. Its reader calls handled at the connection's end.
func (r *Rank) AddInput(conn input) (handled func()) {
	done := make(chan struct{})
	r.inputs.Store(conn, done)
	return func() {
		r.inputs.Delete(conn)
		close(done)
	}
}

// Drain ends the rank's connections, and waits until all that it sent has been handled.
func (r *Rank) Drain() {
	for conn, done := range r.inputs.Range {
		_ = conn.(input).CloseRead() // a child may hold the other end; fails only if it is closed already
		await(done.(chan struct{}))
	}
}
