// Package jobserver is the coordinator's part of the job's services: whatever spans nodes.
//
// The [Server] knows which ranks have exited and which requests wait. It calls its features, one event at a time.
package jobserver

import (
	"fmt"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/queue"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/tasks"
)

// Config configures a [Server]. Warn, Blame, Fail and Spawn must neither block nor call the Server.
type Config struct {
	Job service.Job
	// Send takes a frame to a node server's Deliver. It may block. Each node's frames come in order, one at a time.
	Send func(node int, f wire.Frame)
	// Broadcast, if not nil, takes a frame to every node for the price of Fanout calls of Send. It may block.
	// Its frames come in order, but in none with those of Send.
	Broadcast func(wire.Frame)
	Fanout    int
	// Warn shows the user a text.
	Warn func(text string)
	// Blame, if not nil, says that a call of rank failed because of culprit.
	Blame func(rank, culprit int)
	// Fail ends the job. It is called at most once.
	Fail func(service.Failure)
	// Spawn, if not nil, starts an MPI world, and later calls answer with its number.
	Spawn func(request agentapi.Spawn, answer func(world int, err error))

	// CollectiveTimeout, if positive, fails the job once a rank has spent that long in one operation.
	CollectiveTimeout time.Duration
	// WarnAfter is when such a rank is reported. Zero means ten minutes.
	WarnAfter time.Duration
	// EndDeadlocks fails the job once a hang is proven. It needs Inspect.
	EndDeadlocks bool
	// Inspect allows reading the ranks' stacks, and FullStacks has reports show every frame.
	Inspect, FullStacks bool
	// Trace, if not nil, receives the operations that ranks report.
	Trace *Trace
	// Tasks, if not nil, serves the slots of gorun map.
	Tasks *tasks.Dealer
}

// feature is one service of the job. Its functions are called with the server's lock held, and only routes is needed.
type feature struct {
	// routes returns the handlers for one node's messages. A request is answered with its handler's error, if any.
	routes     func(node int) wire.Router
	rankExited func(service.Exit)
	close      func()
}

// Server is the services of one attempt. Its methods may be called concurrently.
type Server struct {
	config      Config
	job         *service.Job
	everyone    []int
	features    []feature
	stacks      *stacks
	mpi         *mpi
	attachments *attachments
	// routers and out are by node.
	routers []wire.Router
	out     []*queue.Queue[wire.Frame]
	toAll   *queue.Queue[wire.Frame]

	mu             sync.Mutex
	closed, failed bool
	// all is job with the ranks that have been spawned.
	all     *service.Job
	clock   *service.Clock
	waiting map[ticket]*waiter
	exits   map[int]string // by rank: a clause that says how it ended
	warned  map[string]bool
}

// New returns the Server of one attempt.
func New(config Config) *Server {
	s := &Server{
		config: config, job: &config.Job, everyone: config.Job.RanksOn(service.AllNodes), clock: service.NewClock(),
		waiting: map[ticket]*waiter{}, exits: map[int]string{}, warned: map[string]bool{},
		toAll: queue.New(config.Broadcast),
	}
	s.mu.Lock() // features start timers and listeners
	defer s.mu.Unlock()
	worlds, status := newWorlds(s), newStatus(s)
	s.stacks = &stacks{server: s, status: status, captures: map[int]*capture{}}
	s.all, s.mpi = s.job, newMPI(s)
	s.attachments = newAttachments(s)
	s.features = []feature{
		{routes: s.routes},
		worlds.feature(),
		shellFeature(s),
		storeFeature(s),
		{routes: s.mpi.routes},
		spawnFeature(s),
		namesFeature(s),
		status.feature(),
		{routes: s.stacks.routes},
		{routes: s.attachments.routes},
		watchdogFeature(s, status, worlds),
		auditFeature(s),
		traceFeature(s),
		tasksFeature(s),
	}
	for range s.job.Hosts {
		s.addNode()
	}
	return s
}

func (s *Server) routes(node int) wire.Router {
	return wire.Router{
		service.TypeWithdraw.To(func(id uint32) { s.withdraw(ticket{node, id}) }),
		service.TypeExit.To(s.exit),
		service.TypeBlame.To(func(b service.Blame) { s.blame(b.Rank, b.Culprit) }),
		service.TypeWarn.To(s.warnOnce),
		service.TypeFail.Handle(func(failure service.Failure, f wire.Frame) error {
			s.fail(failure)
			s.reply(nil, nil, ticket{node, f.ID})
			return nil
		}),
	}
}

// whileOpen runs an event, unless the server has closed.
func (s *Server) whileOpen(event func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		event()
	}
}

// Deliver handles a frame from a node. It does not wait for other nodes.
func (s *Server) Deliver(node int, f wire.Frame) {
	s.whileOpen(func() {
		if err := s.routers[node].Dispatch(f); err != nil && f.ID != 0 {
			s.answer([]ticket{{node, f.ID}}, service.Answer{Error: service.AsError(err)})
		}
	})
}

// NodeLost fails all that waits for the node's ranks. why completes the clause "was lost: ".
func (s *Server) NodeLost(node int, why string) {
	s.whileOpen(func() {
		for _, rank := range s.all.RanksOn(node) {
			message := s.all.NameRank(rank, 0) + " was lost: " + why
			s.exit(service.Exit{Departure: service.Departure{Rank: rank, Message: message}})
		}
	})
}

// Suspend stops the clocks of all time-outs, or starts them again.
func (s *Server) Suspend(on bool) { s.whileOpen(func() { s.clock.Suspend(on) }) }

// Close ends the services. No callback is called after it returns, Send and Broadcast aside.
func (s *Server) Close() {
	s.whileOpen(func() {
		s.closed = true
		for _, f := range s.features {
			if f.close != nil {
				f.close()
			}
		}
		for t := range s.waiting {
			s.forget(t)
		}
	})
}

// after runs an event once the job has run for d more.
func (s *Server) after(d time.Duration, event func()) *time.Timer {
	const whileSuspended = 100 * time.Millisecond
	due := s.clock.Now() + d
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		s.whileOpen(func() {
			if left := due - s.clock.Now(); left > 0 || s.clock.Suspended() {
				timer.Reset(max(left, whileSuspended))
			} else {
				event()
			}
		})
	})
	return timer
}

func (s *Server) broadcast(f wire.Frame) {
	if s.config.Broadcast == nil {
		s.sendToEach(f)
		return
	}
	s.toAll.Put(f)
	for _, out := range s.out[len(s.job.Hosts):] { // those of AddNodes are outside the tree
		out.Put(f)
	}
}

func (s *Server) sendToEach(f wire.Frame) {
	for _, out := range s.out {
		out.Put(f)
	}
}

// scope returns the node whose ranks a shell command is limited to, or service.AllNodes.
func (s *Server) scope(rank int, local bool) (int, error) {
	switch {
	case !s.job.HasRank(rank):
		return 0, fmt.Errorf("the job has no rank %d", rank)
	case local:
		return s.job.Nodes[rank], nil
	}
	return service.AllNodes, nil
}

// exit records the end of a rank and fails all that waits for it.
func (s *Server) exit(exit service.Exit) {
	if _, known := s.exits[exit.Rank]; known || !s.all.HasRank(exit.Rank) {
		return
	}
	s.exits[exit.Rank] = exit.Message
	for _, f := range s.features {
		if f.rankExited != nil && s.job.HasRank(exit.Rank) {
			f.rankExited(exit)
		}
	}
	s.mpi.rankExited(exit) // the only one to know spawned ranks
}

func (s *Server) blame(rank, culprit int) {
	if s.config.Blame != nil && s.all.HasRank(rank) && s.all.HasRank(culprit) && culprit != rank {
		s.config.Blame(rank, culprit)
	}
}

func (s *Server) warnOnce(text string) {
	const maxRemembered = 1024
	if !s.warned[text] && len(s.warned) < maxRemembered {
		s.warned[text] = true
		s.config.Warn(text)
	}
}

func (s *Server) fail(failure service.Failure) {
	if !s.failed {
		s.failed = true
		s.config.Fail(failure)
	}
}
