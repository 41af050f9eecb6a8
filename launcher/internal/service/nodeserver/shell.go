package nodeserver

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// shell passes on the collectives and key-value requests of one shell command.
type shell struct {
	client *client
	// ticket is that of its latest collective, or 0.
	ticket    uint32
	operation string
}

func serveShell(c *client) {
	s := &shell{client: c}
	c.handle(agentapi.TypeMeet.Handle(s.meet), agentapi.TypeContinue.Handle(s.round), agentapi.TypeKV.Handle(s.kv))
	c.atClose(s.leave)
}

func (s *shell) meet(request agentapi.Meet, f wire.Frame) error {
	if err := s.client.claim(request.Rank); err != nil {
		return err
	}
	s.leave()
	if err := s.client.relay(f, service.TypeMeet.Frame(request)); err != nil {
		return err
	}
	s.ticket, s.operation = s.client.lastTicket, "gorun "+request.Operation
	return nil
}

func (s *shell) round(request agentapi.Continue, f wire.Frame) error {
	if s.ticket == 0 {
		return errors.New("this connection has no collective to continue")
	}
	part := service.Part{Rank: s.client.rank.Number, Operation: s.operation, Timeout: request.Timeout}
	part.Key = strconv.Itoa(request.Round)
	return s.client.relay(f, service.TypeContinue.Frame(service.Round{Part: part, Meet: s.ticket}))
}

// leave fails the rounds of the latest collective that the rank has not taken part in.
func (s *shell) leave() {
	if s.ticket != 0 {
		left := service.LeftMeet{Departure: s.client.rank.Departure("broke off " + s.operation), Meet: s.ticket}
		s.client.node.Tell(service.TypeLeftMeet.Frame(left))
		s.ticket = 0
	}
}

func (s *shell) kv(request agentapi.KV, f wire.Frame) error {
	if len(f.Payload) > agentapi.MaxValue {
		return fmt.Errorf("the value is over the limit of %d MiB", agentapi.MaxValue>>20)
	}
	if err := s.client.claim(request.Rank); err != nil {
		return err
	}
	return s.client.relay(f, service.TypeKV.Frame(request))
}
