package sdma

import "slices"

// track is the transfers of a batch in one direction, which run in order.
type track struct {
	direction direction
	ranges    []span
	queue     *queue
	// lane and links belong to the transfer that is being enqueued.
	lane  *lane
	links []*link
}

// batch gives each track a stream, so that none waits for another.
func (x *call) batch() {
	tracks := x.tracks()
	var branches []*branch
	for i, t := range tracks {
		t.queue = &x.queue
		if i > 0 {
			b := x.s.branch(&x.queue, i-1)
			b.fork()
			t.queue, branches = &b.queue, append(branches, b)
		}
	}
	for len(tracks) > 0 && x.err == nil {
		x.transferFirst(tracks)
		tracks = slices.DeleteFunc(tracks, func(t *track) bool { return len(t.ranges) == 0 })
	}
	for _, b := range branches {
		b.join()
	}
}

func (x *call) tracks() []*track {
	var tracks []*track
	for _, transfer := range x.op.Transfers {
		d := direction{transfer.Peer, transfer.Send}
		i := slices.IndexFunc(tracks, func(t *track) bool { return t.direction == d })
		if i < 0 {
			i, tracks = len(tracks), append(tracks, &track{direction: d})
		}
		tracks[i].ranges = append(tracks[i].ranges, spanOf(transfer.Buffer))
	}
	return tracks
}

// transferFirst enqueues the first transfer of each track, and removes it.
func (x *call) transferFirst(tracks []*track) {
	most := 0
	for _, t := range tracks {
		x.queue.do(func() error { return x.planTransfer(t) })
		if x.err != nil {
			return
		}
		t.lane.enter(t.queue)
		most = max(most, rounds(t.links))
	}
	for round := range most {
		for _, t := range tracks {
			enqueueRound(t.links, round, t.queue, t.queue)
		}
	}
	for _, t := range tracks {
		t.lane.leave(t.queue)
		t.ranges = t.ranges[1:]
	}
}

func (x *call) planTransfer(t *track) error {
	pair, err := x.pair(t.direction)
	if err != nil {
		return err
	}
	e := exchange{signature: x.signature, sends: make([]span, 2), recvs: make([]span, 2)}
	if t.direction.send {
		e.sends[1] = t.ranges[0]
	} else {
		e.recvs[0] = t.ranges[0]
	}
	t.lane, t.links, err = pair.plan(&e, x.at)
	return err
}
