package jobserver

import (
	"errors"
	"fmt"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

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
	// missing returns the ranks that it waits for, in a list that other waiters may share.
	missing func() []int
	// withdraw, if not nil, undoes the request.
	withdraw func()
	timeout  *time.Timer
}

// wait registers w. If timeout is positive, w is withdrawn after that long.
func (s *Server) wait(w *waiter, timeout time.Duration) {
	w.since = s.clock.Now()
	s.waiting[w.ticket] = w
	if timeout <= 0 {
		return
	}
	w.timeout = s.after(timeout, func() {
		if s.waiting[w.ticket] != w {
			return
		}
		message := fmt.Sprint("timed out after ", timeout)
		if missing := w.missing(); len(missing) > 0 {
			message += " waiting for " + textio.NameRanks(missing)
		}
		s.refuse(&agentapi.Error{Message: message, Culprit: agentapi.NoRank, TimedOut: true}, w)
		if w.withdraw != nil {
			w.withdraw()
		}
	})
}

// withdraw undoes a request whose client has gone, if it can be undone.
func (s *Server) withdraw(t ticket) {
	if w := s.waiting[t]; w != nil && w.withdraw != nil {
		s.refuse(errors.New("withdrawn"), w)
		w.withdraw()
	}
}

func (s *Server) forget(t ticket) {
	if w := s.waiting[t]; w != nil && w.timeout != nil {
		w.timeout.Stop()
	}
	delete(s.waiting, t)
}

// reply answers the requests. body may be nil.
func (s *Server) reply(body any, payload []byte, tickets ...ticket) {
	s.answer(tickets, service.Answer{Body: agentapi.TypeReply.Frame(body).Body, Payload: payload})
}

// refuse fails the requests, and blames the rank that err names, if any.
func (s *Server) refuse(err error, waiters ...*waiter) {
	failure := service.AsError(err)
	for _, w := range waiters {
		s.blame(w.rank, failure.Culprit)
	}
	s.answer(ticketsOf(waiters), service.Answer{Error: failure})
}

// answer settles the tickets, with one frame for each node or, if they are many, one for all.
func (s *Server) answer(tickets []ticket, answer service.Answer) {
	byNode := map[int][]uint32{}
	for _, t := range tickets {
		s.forget(t)
		byNode[t.node] = append(byNode[t.node], t.id)
	}
	if s.config.Broadcast != nil && len(byNode) > s.config.Fanout {
		answer.Tickets = byNode
		s.broadcast(service.TypeAnswer.Frame(answer).With(0, answer.Payload))
		return
	}
	for node, ids := range byNode {
		answer.Tickets = map[int][]uint32{node: ids}
		s.out[node].Put(service.TypeAnswer.Frame(answer).With(0, answer.Payload))
	}
}

func ticketsOf(waiters []*waiter) []ticket {
	tickets := make([]ticket, len(waiters))
	for i, w := range waiters {
		tickets[i] = w.ticket
	}
	return tickets
}
