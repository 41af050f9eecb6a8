package service

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
)

// maxGathered bounds the parts of one exchange together, leaving room in the frame for its body.
const maxGathered = wire.MaxFrame - 4<<20

// centerWorld is what the Center knows of a world, until every rank has departed.
type centerWorld struct {
	size      int // how many ranks belong to it
	nodes     []int
	departed  map[int]string // by rank: a clause that says how
	history   []worldNotice  // for the nodes that open it later
	aborted   *agentapi.Error
	exchanges map[string]*exchange
}

// exchange gathers one part from each member.
type exchange struct {
	members []int
	index   map[int]int // by rank: its place in members
	parts   [][]byte
	arrived []bool
	waiters []*waiter
}

func (c *Center) world(number int) *centerWorld {
	w := c.worlds[number]
	if w == nil {
		w = c.newWorld(number, c.everyone)
	}
	return w
}

func (c *Center) newWorld(number int, members []int) *centerWorld {
	w := &centerWorld{size: len(members), departed: map[int]string{}, exchanges: map[string]*exchange{}}
	c.worlds[number] = w
	for _, rank := range members {
		if message, exited := c.exits[rank]; exited {
			w.departed[rank] = message
			w.history = append(w.history, departure{World: number, Rank: rank, Message: message}.notice())
		}
	}
	return w
}

func (d departure) notice() worldNotice {
	return worldNotice{World: d.World, Notice: agentapi.Notice{Kind: agentapi.NoticeLeft, Rank: d.Rank, Message: d.Message}}
}

// openWorld subscribes a node to the world's notices, past ones included.
func (c *Center) openWorld(number, node int) {
	w := c.world(number)
	w.nodes = append(w.nodes, node)
	for _, notice := range w.history {
		c.out[node].post(newFrame(linkNotice, 0, notice, nil))
	}
}

func (c *Center) notify(notice worldNotice) {
	w := c.worlds[notice.World]
	if w == nil {
		return
	}
	if notice.Kind == agentapi.NoticeAbort && notice.Comm == 0 {
		if w.aborted != nil {
			return // fallout from the first
		}
		w.aborted = &agentapi.Error{Message: notice.Message, Culprit: notice.Rank}
		for key := range w.exchanges {
			c.failExchange(w, key, w.aborted)
		}
	}
	// Other communicators come from a split, by which time every node has opened the world.
	if notice.Comm <= agentapi.WorldComm {
		w.history = append(w.history, notice)
	}
	f := newFrame(linkNotice, 0, notice, nil)
	for _, node := range w.nodes {
		c.out[node].post(f)
	}
}

func (c *Center) depart(d departure) {
	if d.World <= firstShellWorld && !c.shell.includes(d.World, d.Rank) {
		return
	}
	w := c.worlds[d.World]
	if w == nil {
		return
	}
	if _, known := w.departed[d.Rank]; known {
		return
	}
	w.departed[d.Rank] = d.Message
	c.notify(d.notice())
	for key, e := range w.exchanges {
		if i, member := e.index[d.Rank]; member && !e.arrived[i] {
			c.failExchange(w, key, &agentapi.Error{Message: d.Message, Culprit: d.Rank})
		}
	}
	if len(w.departed) == w.size {
		for key := range w.exchanges {
			c.failExchange(w, key, refusal("every rank has left"))
		}
		delete(c.worlds, d.World)
		delete(c.shell.members, d.World)
	}
}

func (c *Center) failExchange(w *centerWorld, key string, failure *agentapi.Error) {
	c.refuse(w.exchanges[key].waiters, failure)
	delete(w.exchanges, key)
}

func (c *Center) exchange(t ticket, part exchangePart, data []byte) error {
	members := part.Members
	if part.World <= firstShellWorld {
		if members = c.shell.members[part.World]; members == nil {
			return refusal("the collective has ended")
		}
	} else if members == nil {
		members = c.everyone
	}
	w := c.world(part.World)
	me := &waiter{ticket: t, rank: part.Rank, operation: part.Operation}
	if w.aborted != nil {
		c.refuse([]*waiter{me}, w.aborted)
		return nil
	}
	// Disjoint groups may use one key.
	key := part.Key
	if len(members) > 0 {
		key = fmt.Sprint(slices.Min(members), ":", key)
	}
	e := w.exchanges[key]
	if e == nil {
		var err error
		if e, err = c.newExchange(members); err != nil {
			return err
		}
		for _, rank := range members {
			if message, gone := w.departed[rank]; gone {
				c.refuse([]*waiter{me}, &agentapi.Error{Message: message, Culprit: rank})
				return nil
			}
		}
	}
	i, member := e.index[part.Rank]
	switch {
	case !slices.Equal(e.members, members):
		failure := refusal("ranks %d and %d give different members for exchange %q", e.waiters[0].rank, part.Rank, part.Key)
		c.failExchange(w, key, failure)
		return failure
	case !member:
		return refusal("rank %d is not a member of its exchange %q", part.Rank, part.Key)
	case e.arrived[i]:
		return refusal("rank %d is already in exchange %q", part.Rank, part.Key)
	}
	w.exchanges[key] = e
	e.parts[i], e.arrived[i], e.waiters = data, true, append(e.waiters, me)
	if len(e.waiters) < len(members) {
		me.missing = e.missing
		c.wait(me, part.Timeout)
		return nil
	}
	sizes, joined, failure := joinParts(e.parts)
	if failure != nil {
		c.failExchange(w, key, failure)
		return nil
	}
	delete(w.exchanges, key)
	c.answer(ticketsOf(e.waiters), replyWith(agentapi.Exchanged{Sizes: sizes}), joined)
	return nil
}

func (c *Center) newExchange(members []int) (*exchange, error) {
	e := &exchange{members: members, index: make(map[int]int, len(members))}
	for i, rank := range members {
		if _, repeated := e.index[rank]; repeated || !c.job.hasRank(rank) {
			return nil, refusal("an exchange lists rank %d, which is repeated or not among the job's %d", rank, c.job.size())
		}
		e.index[rank] = i
	}
	e.parts, e.arrived = make([][]byte, len(members)), make([]bool, len(members))
	return e, nil
}

func (e *exchange) missing() []int {
	var ranks []int
	for i, rank := range e.members {
		if !e.arrived[i] {
			ranks = append(ranks, rank)
		}
	}
	slices.Sort(ranks)
	return ranks
}

func joinParts(parts [][]byte) (sizes []int, joined []byte, failure *agentapi.Error) {
	total := 0
	for _, part := range parts {
		sizes = append(sizes, len(part))
		total += len(part)
	}
	if total > maxGathered {
		return nil, nil, refusal("the ranks gave %d bytes together, over the limit of %d", total, maxGathered)
	}
	return sizes, bytes.Join(parts, nil), nil
}
