package nodeserver

import (
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/watchdog"
)

// serveStacks answers gorun stacks.
func (s *Server) serveStacks(c *client) {
	c.handle(agentapi.TypeStacks.Handle(func(request agentapi.StacksRequest, f wire.Frame) error {
		switch {
		case !s.config.Inspect:
			return watchdog.ErrNotInspected
		case s.clock.Suspended(): // and so is the coordinator
			go func() { c.Reply(f.ID, s.capture(stack.Options(request))) }()
			return nil
		}
		return c.relay(f, service.TypeStacks.Frame(request))
	}))
}

func (s *Server) answerCapture(request watchdog.Capture) {
	reply := watchdog.Captured{Number: request.Number, Groups: s.capture(request.Options)}
	for _, rank := range s.node.AllRanks() {
		if rank.PID.Load() != 0 && s.config.GaveUp != nil && s.config.GaveUp(rank.Number) {
			reply.GaveUp = append(reply.GaveUp, rank.Number)
		}
	}
	f := watchdog.TypeCaptured.Frame(reply)
	for len(f.Body) > service.MaxGathered { // as with many deep recursions; the main stacks come first
		reply.Groups = reply.Groups[:len(reply.Groups)/2]
		f = watchdog.TypeCaptured.Frame(reply)
	}
	s.node.Tell(f)
}

// capture runs in the agent because Yama lets only an ancestor trace. It may take seconds, and needs no lock.
func (s *Server) capture(options stack.Options) []stack.Group {
	pids := map[int]int{}
	for _, rank := range s.node.AllRanks() {
		if pid := int(rank.PID.Load()); pid != 0 && rank.Exit() == "" {
			pids[rank.Number] = pid
		}
	}
	return stack.Merge(stack.Capture(s.node.Context, pids, options))
}
