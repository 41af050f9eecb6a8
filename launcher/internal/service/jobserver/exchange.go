package jobserver

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// group runs the exchanges among some ranks. Each world has one, as have MPI and each long shell collective.
type group struct {
	server    *Server
	members   []int          // ascending
	departed  map[int]string // by rank: a clause that says how
	aborted   error
	exchanges map[string]*exchange
}

// exchange gathers one part from each member.
type exchange struct {
	members []int
	index   map[int]int // by rank: its place in members
	parts   [][]byte
	arrived []bool
	waiters []*waiter
	// absent is the result of missing, until another part comes.
	absent []int
}

func newGroup(s *Server, members []int) *group {
	g := &group{server: s, members: members, departed: map[int]string{}, exchanges: map[string]*exchange{}}
	for rank, message := range s.exits {
		g.depart(service.Departure{Rank: rank, Message: message})
	}
	return g
}

// expects reports whether rank is a member that has not departed.
func (g *group) expects(rank int) bool {
	_, member := slices.BinarySearch(g.members, rank)
	_, departed := g.departed[rank]
	return member && !departed
}

func (g *group) empty() bool { return len(g.departed) == len(g.members) }

// depart fails the exchanges that lack the rank's part, now and later.
func (g *group) depart(d service.Departure) {
	if !g.expects(d.Rank) {
		return
	}
	g.departed[d.Rank] = d.Message
	for key, e := range g.exchanges {
		if i, member := e.index[d.Rank]; member && !e.arrived[i] {
			g.fail(key, &agentapi.Error{Message: d.Message, Culprit: d.Rank})
		} else if g.empty() {
			g.fail(key, errors.New("every rank has left"))
		}
	}
}

// abort fails all exchanges, now and later.
func (g *group) abort(cause error) {
	g.aborted = cause
	for key := range g.exchanges {
		g.fail(key, cause)
	}
}

func (g *group) fail(key string, err error) {
	g.server.refuse(err, g.exchanges[key].waiters...)
	delete(g.exchanges, key)
}

// add takes a rank's part, and answers all members if it is the last.
func (g *group) add(t ticket, part service.Part, data []byte) error {
	members, key := []int(part.Members), part.Key
	if members == nil {
		members = g.members
	}
	if len(members) > 0 { // disjoint sets of ranks may use one key
		key = fmt.Sprint(slices.Min(members), ":", key)
	}
	me := &waiter{ticket: t, rank: part.Rank, operation: part.Operation}
	e, err := g.exchange(key, members)
	if err != nil {
		g.server.refuse(err, me)
		return nil
	}
	i, member := e.index[part.Rank]
	switch {
	case !slices.Equal(e.members, members):
		err := fmt.Errorf("ranks %d and %d give different members for exchange %q",
			e.waiters[0].rank, part.Rank, part.Key)
		g.fail(key, err)
		return err
	case !member:
		return fmt.Errorf("rank %d is not a member of its exchange %q", part.Rank, part.Key)
	case e.arrived[i]:
		return fmt.Errorf("rank %d is already in exchange %q", part.Rank, part.Key)
	}
	g.exchanges[key], e.absent = e, nil
	e.parts[i], e.arrived[i], e.waiters = data, true, append(e.waiters, me)
	if len(e.waiters) < len(members) {
		me.missing = e.missing
		g.server.wait(me, part.Timeout)
	} else if sizes, joined, err := joinParts(e.parts); err != nil {
		g.fail(key, err)
	} else {
		delete(g.exchanges, key)
		g.server.reply(agentapi.Exchanged{Sizes: sizes}, joined, ticketsOf(e.waiters)...)
	}
	return nil
}

// exchange returns the exchange that has begun under key, or else a new one if that can complete.
func (g *group) exchange(key string, members []int) (*exchange, error) {
	if e := g.exchanges[key]; e != nil || g.aborted != nil {
		return e, g.aborted
	}
	job, count := g.server.all, len(members)
	e := &exchange{members: members, index: map[int]int{}, parts: make([][]byte, count), arrived: make([]bool, count)}
	for i, rank := range members {
		if _, repeated := e.index[rank]; repeated || !job.HasRank(rank) {
			return nil, fmt.Errorf("an exchange lists rank %d, which is repeated or not among the job's %d",
				rank, job.Size())
		}
		if message, departed := g.departed[rank]; departed {
			return nil, &agentapi.Error{Message: message, Culprit: rank}
		}
		e.index[rank] = i
	}
	return e, nil
}

func (e *exchange) missing() []int {
	if e.absent == nil {
		e.absent = slices.DeleteFunc(slices.Clone(e.members), func(rank int) bool { return e.arrived[e.index[rank]] })
		slices.Sort(e.absent)
	}
	return e.absent
}

func joinParts(parts [][]byte) (sizes []int, joined []byte, err error) {
	total := 0
	for _, part := range parts {
		sizes = append(sizes, len(part))
		total += len(part)
	}
	if total > service.MaxGathered {
		return nil, nil, fmt.Errorf("the ranks gave %d bytes together, over the limit of %d",
			total, service.MaxGathered)
	}
	return sizes, bytes.Join(parts, nil), nil
}
