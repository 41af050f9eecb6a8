package jobserver

import (
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/watchdog"
)

// captureTimeout is how long a node may take to send its stacks.
const captureTimeout = stack.TimeLimit + pollTimeout

// stacks gathers the ranks' stacks, for gorun stacks and for the reports of hangs.
type stacks struct {
	server      *Server
	status      *status
	lastCapture int
	captures    map[int]*capture
}

// capture is a request for stacks that nodes have yet to answer.
type capture struct {
	snapshot *watchdog.Snapshot
	awaited  map[int]bool // by node
	parts    []watchdog.Captured
	done     func(*watchdog.Findings)
}

// Inspect finds out what the ranks are doing, and calls done unless the server closes first.
// done must neither block nor call the Server.
func (s *Server) Inspect(done func(*watchdog.Findings)) {
	s.whileOpen(func() {
		s.stacks.status.take(func(snapshot *watchdog.Snapshot) { s.stacks.add(snapshot, stack.Options{}, done) })
	})
}

func (s *stacks) routes(node int) wire.Router {
	return wire.Router{
		watchdog.TypeCaptured.To(func(part watchdog.Captured) { s.collect(node, part) }),
		service.TypeStacks.Handle(func(request agentapi.StacksRequest, f wire.Frame) error {
			return s.answer(request, func(groups []stack.Group) { s.server.reply(groups, nil, ticket{node, f.ID}) })
		}),
	}
}

// answer serves gorun stacks.
func (s *stacks) answer(request agentapi.StacksRequest, reply func([]stack.Group)) error {
	if !s.server.config.Inspect {
		return watchdog.ErrNotInspected
	}
	s.status.take(func(snapshot *watchdog.Snapshot) {
		s.add(snapshot, stack.Options(request), func(found *watchdog.Findings) { reply(found.Stacks) })
	})
	return nil
}

// add asks the nodes on which the snapshot shows processes, and calls done when all have answered or time is up.
func (s *stacks) add(snapshot *watchdog.Snapshot, options stack.Options, done func(*watchdog.Findings)) {
	s.lastCapture++
	number := s.lastCapture
	c := &capture{snapshot: snapshot, awaited: map[int]bool{}, done: done}
	s.captures[number] = c
	for _, status := range snapshot.Ranks {
		node := s.server.all.Nodes[status.Rank]
		if s.server.config.Inspect && watchdog.Alive(status) && !c.awaited[node] {
			c.awaited[node] = true
			s.server.out[node].Put(watchdog.TypeCapture.Frame(watchdog.Capture{Number: number, Options: options}))
		}
	}
	if len(c.awaited) == 0 {
		s.finish(number)
		return
	}
	s.server.after(captureTimeout, func() { s.finish(number) })
}

func (s *stacks) collect(node int, part watchdog.Captured) {
	if c := s.captures[part.Number]; c != nil {
		c.parts = append(c.parts, part)
		if delete(c.awaited, node); len(c.awaited) == 0 {
			s.finish(part.Number)
		}
	}
}

func (s *stacks) finish(number int) {
	if c := s.captures[number]; c != nil {
		delete(s.captures, number)
		c.done(watchdog.NewFindings(c.snapshot, c.parts))
	}
}
