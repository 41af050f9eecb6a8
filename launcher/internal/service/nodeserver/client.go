package nodeserver

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"slices"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// client is one connection to the agent's socket. The server's lock guards it.
type client struct {
	*service.Conn
	node *service.Node
	// requests are open to anybody, and memberRequests once the client has joined a world.
	requests, memberRequests wire.Router
	cleanups                 []func()
	// tickets holds its requests that the job server has yet to answer.
	tickets    map[uint32]bool
	lastTicket uint32

	// rank is known once it has joined a world or run a shell command.
	rank   *service.Rank
	world  *world
	plugin bool
}

func (c *client) handle(routes ...wire.Route) { c.requests = append(c.requests, routes...) }

func (c *client) handleMember(routes ...wire.Route) {
	c.memberRequests = append(c.memberRequests, routes...)
}

// atClose adds what to do when the connection has ended.
func (c *client) atClose(cleanup func()) { c.cleanups = append(c.cleanups, cleanup) }

func (s *Server) serve(conn net.Conn) {
	c := &client{Conn: service.Admit(conn), node: s.node, tickets: map[uint32]bool{}}
	if c.Conn == nil {
		return
	}
	defer context.AfterFunc(s.node.Context, func() { _ = c.CloseRead() })() // fails only if it is closed already
	s.locked(func() {
		for _, connected := range s.features {
			connected(c)
		}
	})
	c.Serve(func(f wire.Frame) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		return c.dispatch(f)
	})
	s.locked(func() {
		for ticket := range c.tickets {
			c.node.Tell(service.TypeWithdraw.Frame(ticket))
		}
		for _, cleanup := range c.cleanups {
			cleanup()
		}
	})
}

func (c *client) dispatch(f wire.Frame) error {
	switch {
	case c.requests.Has(f):
		return c.requests.Dispatch(f)
	case !c.memberRequests.Has(f):
		return fmt.Errorf("this agent does not know the request %q: start the job with a newer gorun", f.Type)
	case c.world == nil:
		return fmt.Errorf("%q needs a %q first", f.Type, agentapi.TypeJoin)
	}
	return c.memberRequests.Dispatch(f)
}

// claim ties the connection to one of the node's ranks.
func (c *client) claim(number int) error {
	rank, err := c.node.ClaimedRank(number)
	if err != nil {
		return err
	}
	if c.rank != nil && c.rank != rank {
		return fmt.Errorf("this connection belongs to rank %d", c.rank.Number)
	}
	c.rank = rank
	return nil
}

// relay sends the job server a question with the request's payload, and passes the answer back.
func (c *client) relay(request, question wire.Frame) error {
	if len(request.Payload) > service.MaxGathered {
		return fmt.Errorf("%d bytes is over the limit of %d", len(request.Payload), service.MaxGathered)
	}
	var ticket uint32
	id := request.ID // so that the payload is not kept
	ticket = c.node.Ask(question, request.Payload, func(answer service.Answer) {
		delete(c.tickets, ticket)
		c.Forward(id, answer)
	})
	c.tickets[ticket], c.lastTicket = true, ticket
	return nil
}

// notify passes on a notice that concerns the client.
func (c *client) notify(notice service.Notice) {
	ownDeparture := notice.Kind == agentapi.NoticeLeft && notice.Rank == c.rank.Number
	if !ownDeparture && (notice.Members == nil || slices.Contains(notice.Members, c.rank.Number)) {
		c.Notify(notice.Notice)
	}
}

// spansPerFrame keeps a frame of the timeline quick for the job server to handle.
const spansPerFrame = 4096

// serveReports forwards what clients say and expect no answer to.
func serveReports(c *client) {
	c.handle(agentapi.TypeWarn.To(func(warning agentapi.Warning) { c.node.Warn("%s", warning.Text) }))
	c.handleMember(
		agentapi.TypeBlame.To(func(blame agentapi.Blame) {
			c.node.Tell(service.TypeBlame.Frame(service.Blame{Rank: c.rank.Number, Culprit: blame.Culprit}))
		}),
		agentapi.TypeTrace.To(func(spans []agentapi.Span) {
			if c.node.Job.Trace {
				for part := range slices.Chunk(spans, spansPerFrame) {
					c.node.Tell(service.TypeTrace.Frame(service.Spans{Rank: c.rank.Number, Spans: part}))
				}
			}
		}),
		wire.Message[json.RawMessage](agentapi.TypeAudit).To(func(entries json.RawMessage) {
			log := service.Audit{World: c.world.number, Rank: c.rank.Number}
			c.node.Tell(service.TypeAudit.Frame(log).With(0, entries))
		}),
	)
}
