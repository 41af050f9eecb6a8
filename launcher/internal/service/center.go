package service

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/audit"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/textio"
)

// CenterConfig configures a [Center]. Warn, Blame and Fail must neither block
// nor call the Center.
type CenterConfig struct {
	Job Job
	// Send takes a frame to a node's [Node.Deliver]. It may block. Each node's
	// frames come in order, from one goroutine at a time.
	Send func(node int, f wire.Frame)
	// Warn shows the user a text.
	Warn func(text string)
	// Blame says that a call of rank failed because of culprit.
	Blame func(rank, culprit int)
	// Fail ends the job. It is called at most once.
	Fail func(Failure)

	// CollectiveTimeout, if positive, fails the job once a rank has spent that long in one operation.
	CollectiveTimeout time.Duration
	// WarnAfter is when such a rank is reported. Zero means ten minutes.
	WarnAfter time.Duration
	// Trace, if not nil, receives the operations that ranks report.
	Trace *Trace
}

// Failure is a reason to end the job that is not a rank's exit.
type Failure struct {
	// Rank is to blame, or is agentapi.NoRank.
	Rank int
	// Code is the job's exit code. MPI_Abort may make it 0.
	Code int
	// Message is a whole clause, and may have several lines.
	Message string
}

// Center is the coordinator's part of the services. Its methods may be called concurrently.
type Center struct {
	config   CenterConfig
	job      *Job
	everyone []int
	out      []outbox // by node
	started  time.Time
	// listener serves gorun ps and gorun status. It may be nil.
	listener *net.UnixListener

	mu      sync.Mutex
	closed  bool
	failed  bool
	clock   jobClock
	waiting map[ticket]*waiter
	exits   map[int]string // by rank: a clause that says how it ended
	worlds  map[int]*centerWorld
	shell   shellState
	store   store
	warned  map[string]bool
	watch   watchdog
	auditor audit.Auditor
	polls   polls
	mpi     mpiRoll
}

// ticket identifies a request.
type ticket struct {
	node int
	id   uint32
}

// waiter is a request that may have to wait for other ranks.
type waiter struct {
	ticket
	rank      int
	operation string
	since     time.Duration
	// missing returns the ranks that it waits for.
	missing func() []int
	// withdraw, if not nil, undoes the request.
	withdraw func()
	timeout  *time.Timer
}

// NewCenter returns the Center of one attempt.
func NewCenter(config CenterConfig) *Center {
	c := &Center{
		config: config, job: &config.Job, everyone: config.Job.allRanks(), out: make([]outbox, len(config.Job.Hosts)),
		started: time.Now(), clock: newJobClock(), waiting: map[ticket]*waiter{}, exits: map[int]string{},
		worlds: map[int]*centerWorld{}, warned: map[string]bool{},
	}
	for node := range c.out {
		c.out[node].send = func(f wire.Frame) { config.Send(node, f) }
	}
	c.serveStatus()
	return c
}

// Deliver handles a frame from a node. It does not wait for other nodes.
func (c *Center) Deliver(node int, f wire.Frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	t := ticket{node, f.ID}
	if err := c.dispatch(t, f); err != nil && f.ID != 0 && f.Type != linkReport {
		c.answer([]ticket{t}, answer{Error: asControlError(err)}, nil)
	}
}

func (c *Center) dispatch(t ticket, f wire.Frame) error {
	switch f.Type {
	case linkExchange:
		return handle(f, func(part exchangePart) error { return c.exchange(t, part, f.Payload) })
	case linkMeet:
		return handle(f, func(meet agentapi.Meet) error { return c.meet(t, meet, f.Payload) })
	case linkKV:
		return handle(f, func(request agentapi.KV) error { return c.useStore(t, request, f.Payload) })
	case linkWithdraw:
		if w := c.waiting[t]; w != nil && w.withdraw != nil {
			c.refuse([]*waiter{w}, refusal("withdrawn"))
			w.withdraw()
		}
	case linkOpen:
		return handle(f, func(ref worldRef) error { c.openWorld(ref.World, t.node); return nil })
	case linkNotice:
		return handle(f, func(notice worldNotice) error { c.notify(notice); return nil })
	case linkDeparted:
		return handle(f, func(d departure) error { return c.ifRank(d.Rank, func() { c.depart(d) }) })
	case linkExited:
		return handle(f, func(d departure) error { return c.ifRank(d.Rank, func() { c.exit(d) }) })
	case linkMPI:
		return handle(f, func(event agentapi.MPIEvent) error { return c.ifRank(event.Rank, func() { c.mpiEvent(event) }) })
	case linkBlame:
		return handle(f, func(b blame) error { return c.ifRank(b.Rank, func() { c.blame(b.Rank, b.Culprit) }) })
	case linkWarn:
		return handle(f, func(warning agentapi.Warning) error { c.warnOnce(warning.Text); return nil })
	case linkFail:
		return handle(f, func(failure Failure) error { c.fail(failure); return nil })
	case linkTrace:
		return handle(f, func(s spans) error { return c.ifRank(s.Rank, func() { c.config.Trace.add(c.job, s.Rank, s.Spans) }) })
	case linkAudit:
		return handle(f, func(log auditLog) error { return c.audit(log, f.Payload) })
	case linkStatus:
		c.status(t)
	case linkStalled:
		return handle(f, func(s stall) error { c.consider(s); return nil })
	case linkReport:
		return handle(f, func(report nodeReport) error { c.collect(t, report); return nil })
	default:
		return fmt.Errorf("unknown request %q", f.Type)
	}
	return nil
}

func (c *Center) ifRank(rank int, action func()) error {
	if !c.job.hasRank(rank) {
		return fmt.Errorf("a job of %d ranks has no rank %d", c.job.size(), rank)
	}
	action()
	return nil
}

// NodeLost fails all that waits for the node's ranks. why completes the clause "was lost: ".
func (c *Center) NodeLost(node int, why string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, rank := range c.job.ranksOn(node) {
		c.exit(departure{Rank: rank, Message: c.job.nameRank(rank, 0) + " was lost: " + why})
	}
}

// Suspend stops the clocks of all time-outs, or starts them again.
func (c *Center) Suspend(on bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clock.suspend(on)
}

// Close ends the services. No callback is called after it returns, Send aside.
func (c *Center) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	if c.listener != nil {
		_ = c.listener.Close() // nothing is left to do about a socket that will not close
	}
	for t := range c.waiting {
		c.forget(t)
	}
}

// after calls action, with the lock held, once the job has run for d more.
func (c *Center) after(d time.Duration, action func()) *time.Timer {
	const whileSuspended = 100 * time.Millisecond
	due := c.clock.now() + d
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		switch left := due - c.clock.now(); {
		case c.closed:
		case left > 0 || c.clock.suspended():
			timer.Reset(max(left, whileSuspended))
		default:
			action()
		}
	})
	return timer
}

// wait registers w. If timeout is positive, w is withdrawn after that long.
func (c *Center) wait(w *waiter, timeout time.Duration) {
	w.since = c.clock.now()
	c.waiting[w.ticket] = w
	c.watchWaiters()
	if timeout <= 0 {
		return
	}
	w.timeout = c.after(timeout, func() {
		if c.waiting[w.ticket] != w {
			return
		}
		failure := refusal("timed out after %v", timeout)
		if missing := w.missing(); len(missing) > 0 {
			failure.Message += " waiting for " + textio.NameRanks(missing)
		}
		failure.TimedOut = true
		c.refuse([]*waiter{w}, failure)
		if w.withdraw != nil {
			w.withdraw()
		}
	})
}

func (c *Center) forget(t ticket) {
	if w := c.waiting[t]; w != nil && w.timeout != nil {
		w.timeout.Stop()
	}
	delete(c.waiting, t)
}

// answer settles the tickets, with one frame for each node.
func (c *Center) answer(tickets []ticket, a answer, payload []byte) {
	byNode := map[int][]uint32{}
	for _, t := range tickets {
		c.forget(t)
		byNode[t.node] = append(byNode[t.node], t.id)
	}
	for node, ids := range byNode {
		a.Tickets = ids
		c.out[node].post(newFrame(linkAnswer, 0, a, payload))
	}
}

func (c *Center) refuse(waiters []*waiter, failure *agentapi.Error) {
	for _, w := range waiters {
		c.blame(w.rank, failure.Culprit)
	}
	c.answer(ticketsOf(waiters), answer{Error: failure}, nil)
}

func ticketsOf(waiters []*waiter) []ticket {
	tickets := make([]ticket, len(waiters))
	for i, w := range waiters {
		tickets[i] = w.ticket
	}
	return tickets
}

func replyWith(body any) answer {
	text, _ := json.Marshal(body) // the bodies of package control always encode
	return answer{Body: text}
}

func asControlError(err error) *agentapi.Error {
	if failure, ok := errors.AsType[*agentapi.Error](err); ok {
		return failure
	}
	return refusal("%v", err)
}

// exit records the end of a rank and fails all that waits for it.
func (c *Center) exit(d departure) {
	if _, known := c.exits[d.Rank]; known || c.closed {
		return
	}
	c.exits[d.Rank] = d.Message
	for d.World = range c.worlds {
		c.depart(d)
	}
	c.shellRankExited(d.Rank)
	c.failHopelessGets()
	if d.Clean {
		c.mpiRankFinished(d.Rank)
	}
}

func (c *Center) blame(rank, culprit int) {
	if c.config.Blame != nil && c.job.hasRank(culprit) && culprit != rank {
		c.config.Blame(rank, culprit)
	}
}

func (c *Center) warnOnce(text string) {
	const maxRemembered = 1024
	if !c.warned[text] && len(c.warned) < maxRemembered {
		c.warned[text] = true
		c.config.Warn(text)
	}
}

func (c *Center) fail(failure Failure) {
	if !c.failed {
		c.failed = true
		c.config.Fail(failure)
	}
}
