package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
)

// NodeConfig configures a [Node].
type NodeConfig struct {
	Job  Job
	Node int
	// Address and Secret are handed to members, as in agentapi.Joined.
	Address string
	Secret  []byte
	// PMI and PMIx say which wiring MPI programs get.
	PMI, PMIx bool
	// PMIPort serves PMI on a port, in place of an inherited socket.
	PMIPort bool
	// Environ is the job's environment, from which the PMIx server takes its settings.
	Environ []string

	// Send takes a frame to [Center.Deliver]. It may block. Frames come in
	// order, from one goroutine at a time.
	Send         func(wire.Frame)
	PluginOutput func(rank int) io.Writer
	// StartPlugin serves agentapi.TypeStartPlugin. ctx ends when the rank leaves
	// its world, after which stop is called. stop returns once the plugin has ended.
	StartPlugin func(ctx context.Context, request PluginRequest) (started agentapi.PluginStarted, stop func(), err error)
}

// PluginRequest asks for the plugin process of one member.
type PluginRequest struct {
	agentapi.StartPlugin
	Socket      string
	Rank, World int
	// Failed aborts the world because the plugin has died or frozen.
	Failed func(error)
}

// Node is an agent's part of the services. Its methods may be called concurrently.
type Node struct {
	config   NodeConfig
	job      *Job
	local    []int // the node's ranks
	started  time.Time
	listener *net.UnixListener
	out      outbox
	done     chan struct{}
	tasks    sync.WaitGroup
	mpi      mpiState

	mu         sync.Mutex
	closed     bool
	clock      jobClock
	ranks      map[int]*rankState
	clients    map[*client]bool
	worlds     map[int]*nodeWorld
	sampling   bool
	lastTicket uint32
	pending    map[uint32]func(answer, []byte)
}

type rankState struct {
	localRank int
	pid       int
	// exit is a predicate that says how the rank ended, or empty.
	exit  string
	ended chan struct{}
	// joins counts the worlds that the rank has entered.
	joins int
	// inputs are the connections that are read to their end when the rank exits.
	inputs map[*input]bool
}

// input is a connection and the goroutine that reads it.
type input struct {
	conn socket
	read chan struct{} // closed once all that came has been handled
}

type socket interface {
	io.ReadWriteCloser
	CloseRead() error
}

// flushLimit bounds the waits for last words, which only a stuck link prolongs.
const flushLimit = 2 * time.Second

var errClosed = errors.New("the attempt has ended")

// NewNode starts to listen on the node's socket.
func NewNode(config NodeConfig) (*Node, error) {
	n := &Node{
		config: config, job: &config.Job, local: config.Job.ranksOn(config.Node), started: time.Now(),
		done: make(chan struct{}), clock: newJobClock(), ranks: map[int]*rankState{}, clients: map[*client]bool{},
		worlds: map[int]*nodeWorld{}, pending: map[uint32]func(answer, []byte){},
	}
	n.out.send = config.Send
	if config.StartPlugin == nil {
		n.config.StartPlugin = Starter{Output: config.PluginOutput, Suspended: func() bool {
			n.mu.Lock()
			defer n.mu.Unlock()
			return n.clock.suspended()
		}}.Start
	}
	n.mpi.open()
	for i, rank := range n.local {
		n.ranks[rank] = &rankState{localRank: i, ended: make(chan struct{}), inputs: map[*input]bool{}}
	}
	var err error
	if n.listener, err = listen(n.Socket()); err != nil {
		return nil, fmt.Errorf("open the agent's socket: %w", err)
	}
	n.tasks.Go(n.accept)
	return n, nil
}

// Socket returns the value of env.VarSocket.
func (n *Node) Socket() string { return agentapi.SocketName(n.job.ID, n.job.Attempt, n.config.Node) }

// RankStarted records a rank's process.
func (n *Node) RankStarted(rank, pid int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ranks[rank].pid = pid
}

// RankExited fails all that waits for the rank. how is a predicate, such as
// "exited with status 0". When it returns, what the rank said last, such as whom
// it blames or MPI_Abort, has been passed to Send.
func (n *Node) RankExited(rank int, how string) {
	n.mu.Lock()
	state := n.ranks[rank]
	if state.exit != "" {
		n.mu.Unlock()
		return
	}
	state.exit = how
	close(state.ended)
	var inputs []*input
	for in := range state.inputs {
		inputs = append(inputs, in)
	}
	n.mu.Unlock()
	for _, in := range inputs {
		_ = in.conn.CloseRead() // a child may hold the other end; fails only if it is closed already
		await(in.read, flushLimit)
	}

	n.mu.Lock()
	n.tell(linkExited, departure{Rank: rank, Message: n.nameRank(rank) + " " + how, Clean: how == cleanExit})
	for _, w := range n.worlds {
		n.freeIfUnused(w)
	}
	n.mu.Unlock()
	n.out.flush(flushLimit)
}

// Suspend stops the clock that times operations, or starts it again.
func (n *Node) Suspend(on bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.clock.suspend(on)
}

// Deliver handles a frame from the Center. It does not block.
func (n *Node) Deliver(f wire.Frame) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return
	}
	// The Center is the same build, so its frames decode.
	switch f.Type {
	case linkAnswer:
		_ = handle(f, func(a answer) error { n.settle(a, f.Payload); return nil })
	case linkNotice:
		_ = handle(f, func(notice worldNotice) error { n.spread(notice); return nil })
	case linkPoll:
		n.out.post(newFrame(linkReport, f.ID, n.report(), nil))
	}
}

// Close disconnects every client, waits for plugins to end and frees the shared memory.
func (n *Node) Close() {
	n.mu.Lock()
	if n.closed {
		n.mu.Unlock()
		return
	}
	n.closed = true
	close(n.done)
	_ = n.listener.Close() // nothing is left to do about a socket that will not close
	for c := range n.clients {
		_ = c.conn.CloseRead()
	}
	for _, state := range n.ranks {
		for in := range state.inputs {
			_ = in.conn.Close()
		}
	}
	n.mu.Unlock()
	n.mpi.close()
	n.tasks.Wait()

	n.mu.Lock()
	n.removeMPICHSegments()
	for _, w := range n.worlds {
		n.free(w)
	}
	n.mu.Unlock()
	n.out.flush(flushLimit)
}

// The methods below need the lock.

func (n *Node) nameRank(rank int) string { return n.job.nameRank(rank, n.ranks[rank].pid) }

// localRank returns the state of a rank that a client claims to be.
func (n *Node) localRank(rank int) (*rankState, error) {
	state := n.ranks[rank]
	if state == nil {
		return nil, refusal("rank %d does not run on this node: pass the GORUN_* variables on unchanged", rank)
	}
	return state, nil
}

func (n *Node) tell(kind string, body any) { n.out.post(newFrame(kind, 0, body, nil)) }

// ask sends the Center a request, and returns its ticket. answered is called with the lock held.
func (n *Node) ask(kind string, body any, payload []byte, answered func(answer, []byte)) uint32 {
	n.lastTicket = max(n.lastTicket+1, 1)
	n.pending[n.lastTicket] = answered
	n.out.post(newFrame(kind, n.lastTicket, body, payload))
	return n.lastTicket
}

func (n *Node) settle(a answer, payload []byte) {
	for _, id := range a.Tickets {
		if answered := n.pending[id]; answered != nil {
			delete(n.pending, id)
			answered(a, payload)
		}
	}
}
