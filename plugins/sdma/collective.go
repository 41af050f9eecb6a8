package sdma

import (
	"slices"

	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	// shortExchange is the most bytes for which a second stream costs more than it gains.
	shortExchange = 256 << 10
	// shortCollective is the most bytes that a rank moves to save an exchange.
	shortCollective = 1 << 20
)

// call is one operation while it is enqueued. Its steps do nothing once err is set.
type call struct {
	*comm
	op        *backend.Op
	at        place
	signature signature
	queue     queue
	err       error
	// n is the number of ranks.
	n, rank int
}

func (c *comm) submit(op *backend.Op, at place) error {
	x := &call{comm: c, op: op, at: at, signature: c.sign(op), n: len(c.group.Members), rank: c.group.Rank}
	x.queue = queue{c.s.Device, op.Stream, &x.err}
	dst, src := spanOf(op.Dst), spanOf(op.Src)
	switch op.Kind {
	case backend.AllReduce:
		x.allReduce(dst, src)
	case backend.Reduce:
		x.reduce(dst, x.only(op.Root, src), false)
	case backend.ReduceScatter, backend.ReduceScatterV:
		x.reduce(dst, x.shares(src, op.Counts), false)
	case backend.Broadcast:
		x.broadcast(dst)
	case backend.AllGather, backend.AllGatherV:
		x.allGather(x.shares(dst, op.Counts), src)
	case backend.Gather, backend.GatherV:
		x.exchange(exchange{sends: x.only(op.Root, src), recvs: x.shares(dst, op.Counts)})
	case backend.Scatter, backend.ScatterV:
		x.exchange(exchange{sends: x.shares(src, op.Counts), recvs: x.only(op.Root, dst)})
	case backend.AllToAll, backend.AllToAllV:
		x.exchange(exchange{sends: x.shares(src, op.SrcCounts), recvs: x.shares(dst, op.Counts)})
	case backend.Barrier:
		x.exchange(exchange{sends: x.all(span{}), recvs: x.all(span{}), barrier: true})
	case backend.Batch:
		x.batch()
	}
	return x.err
}

func spanOf(b backend.Buffer) span { return span{b.Addr, b.Size} }

func (c *comm) sign(op *backend.Op) signature {
	s := signature{kind: op.Kind, element: op.Type, root: noRoot}
	switch op.Kind {
	case backend.Barrier, backend.Batch:
		s.element = 0
	case backend.AllGatherV, backend.GatherV, backend.ScatterV, backend.AllToAllV:
		// The links compare their sizes.
	case backend.ReduceScatterV:
		for _, count := range op.Counts {
			s.count += int64(count)
		}
	default:
		s.count = int64(op.Count)
	}
	if op.Kind.Shape().Rooted {
		s.root = int32(c.group.Members[op.Root])
	}
	if op.Kind.Reduces() {
		s.reduction = op.Reduction
	}
	return s
}

// all gives every rank the same range.
func (x *call) all(s span) []span { return slices.Repeat([]span{s}, x.n) }

// only gives one rank a range, and the others none.
func (x *call) only(rank int, s span) []span {
	spans := make([]span, x.n)
	spans[rank] = s
	return spans
}

// shares divides a buffer by counts, or evenly if there are none. The shares of an unused buffer are empty.
func (x *call) shares(whole span, counts []int) []span {
	if len(counts) == 0 {
		return x.divide(whole, whole.size/x.n)
	}
	spans, offset := make([]span, x.n), 0
	for rank, count := range counts {
		spans[rank] = whole.cut(offset, count*x.op.Type.Size())
		offset += spans[rank].size
	}
	return spans
}

// divide gives each rank size bytes, for as long as they last.
func (x *call) divide(whole span, size int) []span {
	spans := make([]span, x.n)
	for rank := range spans {
		spans[rank] = whole.cut(rank*size, size)
	}
	return spans
}

// pieces divides a buffer about evenly, between elements.
func (x *call) pieces(whole span) []span {
	return x.divide(whole, ipc.RoundUp((whole.size+x.n-1)/x.n, 256))
}

func (x *call) allGather(dst []span, src span) {
	x.exchange(exchange{sends: x.all(src), recvs: dst, multicast: true})
}

// allReduce has every rank reduce everything if that is little, and otherwise one piece, which they then gather.
func (x *call) allReduce(dst, src span) {
	if src.size*(x.n-1) <= shortCollective {
		x.reduce(dst, x.all(src), true)
		return
	}
	pieces := x.pieces(dst)
	x.reduce(pieces[x.rank], x.pieces(src), false)
	x.allGather(pieces, pieces[x.rank])
}

// broadcast on the peer route scatters and gathers, or the root's link would carry a copy for each peer.
func (x *call) broadcast(buffer span) {
	root := x.op.Root
	if x.route == routeStaged || x.n <= 2 || buffer.size <= shortCollective {
		sends := x.all(span{})
		if x.rank == root {
			sends = x.all(buffer)
		}
		x.exchange(exchange{sends: sends, recvs: x.only(root, buffer), multicast: true})
		return
	}
	pieces := x.pieces(buffer)
	sends := x.all(pieces[x.rank])
	sends[root] = span{}
	if x.rank == root {
		x.exchange(exchange{sends: pieces, recvs: x.all(span{})})
		pieces = x.all(span{})
	} else {
		x.exchange(exchange{sends: x.all(span{}), recvs: x.only(root, pieces[x.rank])})
	}
	x.exchange(exchange{sends: sends, recvs: pieces})
}

// exchange enqueues one exchange of the communicator, and the copy of this rank's own range.
func (x *call) exchange(e exchange) {
	own := e.recvs[x.rank]
	x.queue.copyOnDevices(own.addr, e.sends[x.rank].addr, own.size)
	if x.n == 1 || x.err != nil {
		return
	}
	e.signature = x.signature
	var l *lane
	var links []*link
	if l, links, x.err = x.team.plan(&e, x.at); x.err != nil {
		return
	}
	l.enter(&x.queue)
	// Copies within one device are kernels, which only slow each other.
	if copiesBothWays(links) && (x.route == routeStaged || !x.oneDevice) {
		x.enqueueDuplex(links)
	} else {
		for round := range rounds(links) {
			enqueueRound(links, round, &x.queue, &x.queue)
		}
	}
	l.leave(&x.queue)
}

// enqueueDuplex sends on a helper while the operation's stream receives.
func (x *call) enqueueDuplex(links []*link) {
	out := x.s.branch(&x.queue, 0)
	out.fork()
	for round := range rounds(links) {
		// A graph may run its branches in any order, so its edges must show the rounds.
		if x.at.capture != 0 && round > 0 {
			out.join()
			out.fork()
		}
		enqueueRound(links, round, &out.queue, &x.queue)
	}
	out.join()
}

func copiesBothWays(links []*link) bool {
	var sent, received int
	for _, k := range links {
		if k.copies() && k.send {
			sent += k.data.size
		} else if k.copies() {
			received += k.data.size
		}
	}
	return min(sent, received) > shortExchange
}

func rounds(links []*link) (most int) {
	for _, k := range links {
		most = max(most, k.rounds())
	}
	return most
}

func enqueueRound(links []*link, round int, sends, recvs *queue) {
	for _, k := range links {
		if k.send {
			k.enqueue(sends, round)
		} else {
			k.enqueue(recvs, round)
		}
	}
}
