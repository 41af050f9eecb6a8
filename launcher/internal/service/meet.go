package service

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/textio"
)

// wholeJob is the scope of shell collectives and keys that are not local to a node.
const wholeJob = -1

// shellState matches shell collectives. They carry no sequence number: each
// rank's oldest waiting part meets the others'. So a part that is withdrawn
// leaves no trace, and the rank may try again.
type shellState struct {
	scopes map[int]*meeting
	// members holds, by world, the ranks of the collectives that take further rounds.
	members map[int][]int
	opened  int
}

// meeting holds the waiting parts of one scope.
type meeting struct {
	members []int
	queues  map[int][]*meetPart // by rank; never empty
}

type meetPart struct {
	*waiter
	more bool
	data []byte
}

func (s *shellState) includes(world, rank int) bool {
	_, found := slices.BinarySearch(s.members[world], rank)
	return found
}

func (c *Center) scopeOf(rank int, local bool) int {
	if local {
		return c.job.Nodes[rank]
	}
	return wholeJob
}

func (c *Center) ranksOf(scope int) []int {
	if scope == wholeJob {
		return c.everyone
	}
	return c.job.ranksOn(scope)
}

func (c *Center) meet(t ticket, request agentapi.Meet, data []byte) error {
	if !c.job.hasRank(request.Rank) {
		return refusal("the job has no rank %d", request.Rank)
	}
	if c.shell.scopes == nil {
		c.shell.scopes, c.shell.members = map[int]*meeting{}, map[int][]int{}
	}
	scope := c.scopeOf(request.Rank, request.Local)
	m := c.shell.scopes[scope]
	if m == nil {
		m = &meeting{members: c.ranksOf(scope), queues: map[int][]*meetPart{}}
		c.shell.scopes[scope] = m
	}
	part := &meetPart{more: request.More, data: data}
	part.waiter = &waiter{
		ticket: t, rank: request.Rank, operation: "gorun " + request.Operation,
		missing: m.missing, withdraw: func() { m.remove(part) },
	}
	m.queues[part.rank] = append(m.queues[part.rank], part)
	c.wait(part.waiter, request.Timeout)
	if len(m.queues) == len(m.members) {
		c.complete(m)
	}
	if len(c.exits) > 0 {
		c.failIfDeserted(m)
	}
	return nil
}

func (m *meeting) missing() []int {
	return slices.DeleteFunc(slices.Clone(m.members), func(rank int) bool { return m.queues[rank] != nil })
}

func (m *meeting) remove(part *meetPart) {
	m.queues[part.rank] = slices.DeleteFunc(m.queues[part.rank], func(other *meetPart) bool { return other == part })
	if len(m.queues[part.rank]) == 0 {
		delete(m.queues, part.rank)
	}
}

// complete answers every member's oldest part.
func (c *Center) complete(m *meeting) {
	met := agentapi.Met{Members: m.members}
	var waiters []*waiter
	var parts [][]byte
	for _, rank := range m.members {
		part := m.queues[rank][0]
		m.remove(part)
		waiters, parts = append(waiters, part.waiter), append(parts, part.data)
		if part.more {
			met.More = append(met.More, rank)
		}
	}
	sizes, joined, failure := joinParts(parts)
	if slices.ContainsFunc(waiters, func(w *waiter) bool { return w.operation != waiters[0].operation }) {
		failure = refusal("the ranks disagree: %s", describeCalls(m.members, func(i int) string { return waiters[i].operation }))
	}
	if failure != nil {
		c.refuse(waiters, failure)
		return
	}
	met.Sizes = sizes
	a := replyWith(met)
	if met.More != nil {
		a.World = firstShellWorld - c.shell.opened
		c.shell.opened++
		c.shell.members[a.World] = m.members
		c.newWorld(a.World, m.members)
	}
	c.answer(ticketsOf(waiters), a, joined)
}

// describeCalls groups ascending ranks by what they called; call takes an index of ranks.
func describeCalls(ranks []int, call func(i int) string) string {
	const maxGroups = 8
	var calls []string
	callers := map[string][]int{}
	for i, rank := range ranks {
		text := call(i)
		if callers[text] == nil {
			calls = append(calls, text)
		}
		callers[text] = append(callers[text], rank)
	}
	var clauses []string
	for _, text := range calls[:min(len(calls), maxGroups)] {
		clauses = append(clauses, textio.NameRanks(callers[text])+" called "+text)
	}
	if len(calls) > maxGroups {
		clauses = append(clauses, fmt.Sprintf("and %d other calls", len(calls)-maxGroups))
	}
	return strings.Join(clauses, "; ")
}

func (c *Center) shellRankExited(rank int) {
	for _, scope := range []int{wholeJob, c.job.Nodes[rank]} {
		if m := c.shell.scopes[scope]; m != nil {
			c.failIfDeserted(m)
		}
	}
}

// failIfDeserted fails the waiting parts if a member has exited without one.
func (c *Center) failIfDeserted(m *meeting) {
	if len(m.queues) == 0 {
		return
	}
	for _, rank := range m.missing() {
		message, exited := c.exits[rank]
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
		c.refuse(waiters, &agentapi.Error{Message: message + " without taking part", Culprit: rank})
		return
	}
}
