package nodeserver

import (
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// serveAttach passes the requests of gorun attach to the job server, which knows the rank's node.
func serveAttach(c *client) {
	c.handle(agentapi.TypeAttach.Handle(func(request agentapi.Attach, f wire.Frame) error {
		return c.relay(f, service.TypeAttach.Frame(request))
	}))
}

func (s *Server) answerAttach(request agentapi.Attach, f wire.Frame) error {
	go func() {
		var answer agentapi.Attached
		ended := s.node.Rank(request.Rank).Exit() // before the output is read, so that none comes after it
		if s.config.Attach != nil {
			answer = s.config.Attach(request)
		}
		answer.Host = s.node.Host()
		if len(answer.Output) == 0 {
			answer.Ended = ended
		}
		s.node.Tell(service.TypeAttached.Frame(answer).With(f.ID, nil))
	}()
	return nil
}
