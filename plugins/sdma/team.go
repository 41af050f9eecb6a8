package sdma

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// team is a set of ranks that enqueue the same exchanges in the same order.
type team struct {
	comm *comm
	name string
	// members holds world ranks, rank is this one's index, and only the first senders of them send.
	members       []int
	rank, senders int
	ledger        *ledger
	// lanes is alike on all members, since each has read the same claims.
	lanes []*lane
}

// exchange is one member's part of a step in which all may send to all.
type exchange struct {
	signature signature
	// sends and recvs hold a range for each member. This rank's own are ignored.
	sends, recvs []span
	// multicast says that no member sends different bytes to different peers.
	multicast bool
	// barrier links all members, although they move nothing.
	barrier bool
}

func newTeam(ctx context.Context, c *comm, name string, members []int, rank, senders int) (*team, error) {
	ledger, err := openLedger(ctx, c.s.config.Host, name, len(members), rank)
	if err != nil {
		return nil, err
	}
	return &team{comm: c, name: name, members: members, rank: rank, senders: senders, ledger: ledger}, nil
}

func (t *team) close() (err error) {
	for _, l := range t.lanes {
		err = errors.Join(err, l.close())
	}
	t.ledger.unmap()
	return err
}

// plan enters the team's next exchange in the ledger, and returns its lane and this rank's links.
func (t *team) plan(x *exchange, at place) (*lane, []*link, error) {
	l, err := t.takeLane(x, at)
	if err != nil {
		return nil, nil, err
	}
	var links []*link
	var shared *link
	// Each rank starts with another peer, so that they do not all copy from the same one.
	for n, step := len(t.members), 1; step < n; step++ {
		for _, d := range []direction{{(t.rank + step) % n, true}, {(t.rank + n - step) % n, false}} {
			k, err := t.connect(l, x, d)
			switch {
			case err != nil:
				return nil, nil, err
			case k == nil:
			case k.staged && k.send && x.multicast && shared != nil:
				shared.flags = append(shared.flags, k.flags...)
			default:
				links = append(links, k)
				if k.send {
					shared = k
				}
			}
		}
	}
	t.ledger.advance()
	return l, links, nil
}

func (t *team) takeLane(x *exchange, at place) (*lane, error) {
	s := t.comm.s
	if !t.ledger.hasRoom() {
		if err := s.Until(func() (bool, error) { return t.ledger.hasRoom(), s.failure() }); err != nil {
			return nil, err
		}
	}
	x.signature.captured = at.capture != 0
	claim := t.ledger.claim(x.signature, func() (int, bool) { return t.chooseLane(x, at) })
	if theirs := *t.ledger.signature(claim.member); theirs != x.signature {
		return nil, fmt.Errorf("the ranks disagree: rank %d has %v, but rank %d has %v",
			t.members[t.rank], x.signature, t.members[claim.member], theirs)
	}
	if claim.lane == len(t.lanes) {
		l, err := openLane(t, claim.large, at)
		if err != nil {
			return nil, err
		}
		t.lanes = append(t.lanes, l)
	}
	l := t.lanes[claim.lane]
	if l.last.capture != at.capture {
		return nil, fmt.Errorf("rank %d captures in one graph what rank %d captures in two: "+
			"all ranks must capture alike", t.members[claim.member], t.members[t.rank])
	}
	l.last = at
	return l, nil
}

// chooseLane returns a lane that makes the exchange wait for no other stream:
// one that the same stream used last, a vacant one, or else a new one. A member
// that runs the two exchanges on different streams loses nothing by the first
// choice, as it cannot finish the second before this rank has finished the first.
func (t *team) chooseLane(x *exchange, at place) (index int, large bool) {
	isLarge := func(s span) bool { return s.size > depth*smallSlot }
	large = slices.ContainsFunc(x.sends, isLarge) || slices.ContainsFunc(x.recvs, isLarge)
	index = slices.IndexFunc(t.lanes, func(l *lane) bool { return l.last == at && (l.large || !large) })
	if index < 0 && at.capture == 0 {
		index = slices.IndexFunc(t.lanes, func(l *lane) bool { return l.large == large && l.vacant() })
	}
	if index < 0 {
		index = len(t.lanes)
	}
	return index, large
}

// connect returns this rank's end of the link in one direction, or nil if nothing moves there.
func (t *team) connect(l *lane, x *exchange, d direction) (*link, error) {
	from, to, data := t.rank, d.peer, x.sends[d.peer]
	if !d.send {
		from, to, data = to, from, x.recvs[d.peer]
	}
	entry := t.ledger.pair(from, to)
	if sent, received := data.size, entry.compareSize(data.size); sent != received {
		if !d.send {
			sent, received = received, sent
		}
		return nil, fmt.Errorf("the ranks disagree: rank %d sends %d bytes, but rank %d receives %d",
			t.members[from], sent, t.members[to], received)
	}
	if data.size == 0 && !x.barrier {
		return nil, nil
	}
	k := &link{data: data, send: d.send, owner: d.send, staged: t.comm.route == routeStaged}
	switch {
	case x.barrier:
		k.useDirectly(0)
	case k.staged && x.multicast:
		k.useSlots(l.stagedSlots(from), roundDown(min(l.chunk, l.slotBytes()/depth), 256))
	case k.staged:
		k.useSlots(l.stagedSlots(from)+uint64(l.slotOffset(from, to)), l.slot)
	default:
		if err := t.connectDevices(l, k, entry, d.peer); err != nil {
			return nil, err
		}
	}
	if k.owner {
		k.flags = []uint64{l.flags(t.rank, d.peer, d.send)}
	} else {
		k.flags = []uint64{l.flags(d.peer, t.rank, !d.send)}
	}
	return k, nil
}

// connectDevices settles the owner and the slots of a link on the peer route.
func (t *team) connectDevices(l *lane, k *link, entry *pairEntry, peer int) error {
	memory := t.comm.s.memory
	var offered *block
	o, own, err := entry.settleOffer(func() (o offer, err error) {
		if offered = memory.shareable(k.data.addr); offered != nil {
			o = offer{offset: int(k.data.addr - offered.addr), direct: true}
		} else if offered, err = l.transitSlots(k.send); err != nil {
			return o, err
		} else {
			o = offer{offset: l.slotOffset(t.rank, peer)}
		}
		err = memory.export(offered)
		o.listing = offered.listing
		return o, err
	})
	if err != nil {
		return err
	}
	var base uint64
	k.owner = own
	if own {
		base = offered.addr
	} else if base, err = memory.mapped(remoteBlock{t.members[peer], o.listing}); err != nil {
		return err
	}
	if addr := base + uint64(o.offset); o.direct {
		k.useDirectly(addr)
	} else {
		k.useSlots(addr, l.slot)
	}
	return nil
}
