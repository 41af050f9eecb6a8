package jobserver

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// shell matches shell collectives. They carry no sequence number: each rank's
// oldest waiting part meets the others'. So a part that is withdrawn leaves no
// trace, and the rank may try again.
type shell struct {
	server   *Server
	meetings map[int]*meeting // by scope
	// rounds holds the collectives that take further rounds, by the ticket of each member's first part.
	rounds map[ticket]*group
}

// meeting holds the waiting parts of one scope.
type meeting struct {
	members []int
	queues  map[int][]*meetPart // by rank; never empty
	// absent is the result of missing, until a part comes or goes.
	absent []int
}

type meetPart struct {
	*waiter
	more bool
	data []byte
}

func shellFeature(server *Server) feature {
	s := &shell{server: server, meetings: map[int]*meeting{}, rounds: map[ticket]*group{}}
	return feature{routes: s.routes, rankExited: s.rankExited}
}

func (s *shell) routes(node int) wire.Router {
	return wire.Router{
		service.TypeMeet.Handle(func(request agentapi.Meet, f wire.Frame) error {
			return s.meet(ticket{node, f.ID}, request, f.Payload)
		}),
		service.TypeContinue.Handle(func(round service.Round, f wire.Frame) error {
			if g := s.rounds[ticket{node, round.Meet}]; g != nil {
				return g.add(ticket{node, f.ID}, round.Part, f.Payload)
			}
			return errors.New("this connection has no collective to continue")
		}),
		service.TypeLeftMeet.To(func(left service.LeftMeet) {
			if g := s.rounds[ticket{node, left.Meet}]; g != nil {
				g.depart(left.Departure)
				delete(s.rounds, ticket{node, left.Meet})
			}
		}),
	}
}

func (s *shell) meet(t ticket, request agentapi.Meet, data []byte) error {
	scope, err := s.server.scope(request.Rank, request.Local)
	if err != nil {
		return err
	}
	m := s.meetings[scope]
	if m == nil {
		m = &meeting{members: s.server.job.RanksOn(scope), queues: map[int][]*meetPart{}}
		s.meetings[scope] = m
	}
	part := &meetPart{more: request.More, data: data}
	part.waiter = &waiter{
		ticket: t, rank: request.Rank, operation: "gorun " + request.Operation,
		missing: m.missing, withdraw: func() { m.remove(part) },
	}
	m.queues[part.rank], m.absent = append(m.queues[part.rank], part), nil
	s.server.wait(part.waiter, request.Timeout)
	if len(m.queues) == len(m.members) {
		s.complete(m)
	}
	s.failIfMemberExited(m)
	return nil
}

func (m *meeting) missing() []int {
	if m.absent == nil {
		m.absent = slices.DeleteFunc(slices.Clone(m.members), func(rank int) bool { return m.queues[rank] != nil })
	}
	return m.absent
}

func (m *meeting) remove(part *meetPart) {
	m.absent = nil
	m.queues[part.rank] = slices.DeleteFunc(m.queues[part.rank], func(other *meetPart) bool { return other == part })
	if len(m.queues[part.rank]) == 0 {
		delete(m.queues, part.rank)
	}
}

// complete answers every member's oldest part.
func (s *shell) complete(m *meeting) {
	var waiters []*waiter
	var parts [][]byte
	var more []int
	for _, rank := range m.members {
		part := m.queues[rank][0]
		m.remove(part)
		waiters, parts = append(waiters, part.waiter), append(parts, part.data)
		if part.more {
			more = append(more, rank)
		}
	}
	sizes, joined, err := joinParts(parts)
	if slices.ContainsFunc(waiters, func(w *waiter) bool { return w.operation != waiters[0].operation }) {
		calls := service.DescribeCalls(m.members, func(i int) string { return waiters[i].operation })
		err = fmt.Errorf("the ranks disagree: %s", calls)
	}
	if err != nil {
		s.server.refuse(err, waiters...)
		return
	}
	if more != nil {
		g := newGroup(s.server, m.members)
		for _, w := range waiters {
			s.rounds[w.ticket] = g
		}
	}
	s.server.reply(agentapi.Met{Members: m.members, Sizes: sizes, More: more}, joined, ticketsOf(waiters)...)
}

func (s *shell) rankExited(exit service.Exit) {
	for _, g := range s.rounds {
		g.depart(exit.Departure)
	}
	for _, scope := range []int{service.AllNodes, s.server.job.Nodes[exit.Rank]} {
		if m := s.meetings[scope]; m != nil {
			s.failIfMemberExited(m)
		}
	}
}

// failIfMemberExited fails the waiting parts if a member has exited without one.
func (s *shell) failIfMemberExited(m *meeting) {
	if len(m.queues) == 0 || len(s.server.exits) == 0 {
		return
	}
	for _, rank := range m.missing() {
		message, exited := s.server.exits[rank]
		if !exited {
			continue
		}
		var waiters []*waiter
		for _, queue := range m.queues {
			for _, part := range queue {
				waiters = append(waiters, part.waiter)
			}
		}
		clear(m.queues)
		m.absent = nil
		s.server.refuse(&agentapi.Error{Message: message + " without taking part", Culprit: rank}, waiters...)
		return
	}
}
