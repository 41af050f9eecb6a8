package shm

// Large collectives between nodes are built from two exchanges of shares, each
// of which has an owner. A node's contribution to a share crosses the network
// once, from its delegate to the owner, and the finished share crosses once to
// each node. So in an allreduce each of N nodes sends 2(N-1)/N of the buffer,
// which is the least possible, and all its ranks' sockets carry a part.

import (
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/intranode"
)

const (
	// Work is done a piece of each share at a time, which bounds the scratch memory near windowBudget.
	windowBudget = 16 << 20
	minPiece     = 16 << 10
	maxPiece     = 512 << 10
	// A node, and a further rank of a node, owns a share only if it would get this many bytes.
	minNodeShare = 16 << 10
	minRankShare = 128 << 10

	noNode = -1
)

// across is a call's scratch memory for work between nodes.
type across struct {
	partials, results, balance scratch
	inputs, outputs            [][]byte
}

// scratch is memory that grows to the most that was asked of it.
type scratch []byte

// take returns size bytes, aligned for any element. What an earlier take returned is then void.
func (s *scratch) take(size int) []byte {
	if size > len(*s) {
		*s = make([]byte, max(size, 64))
	}
	return (*s)[:size]
}

func (k *call) acrossNodes() error {
	op := k.op
	dst, src := intranode.BufferOf(&op.Dst), intranode.BufferOf(&op.Src)
	reduces := op.Kind == backend.AllReduce || op.Kind == backend.Reduce
	if reduces && k.isSmall(k.widened(op.Type, len(src.Data))) {
		return k.reduceSmall(op.Type, op.Reduction, dst, src)
	}
	if op.Kind == backend.Broadcast && k.isSmall(len(dst.Data)) {
		return k.broadcastSmall(dst)
	}
	if err := k.barrier(); err != nil {
		return err
	}
	switch op.Kind {
	case backend.Barrier:
		return nil
	case backend.AllReduce, backend.Reduce:
		return k.reduceLarge(dst, src)
	case backend.Broadcast:
		return k.broadcastLarge(dst)
	case backend.AllGather, backend.AllGatherV:
		intranode.Copy(k.layOut(k.shares, op.Counts)[k.rank].Of(dst.Data), src.Data)
		return k.spread(dst, k.shares, noNode)
	case backend.Gather, backend.GatherV:
		return k.gather(dst, src, k.layOut(k.shares, op.Counts))
	case backend.ReduceScatter, backend.ReduceScatterV:
		return k.reduceScatter(dst, src)
	}
	return k.deal(dst, src)
}

func (k *call) widened(t backend.Type, size int) int {
	return size / t.Size() * reduce.Accumulator(t).Size()
}

// piece returns the most bytes of one share that are handled at a time.
func (k *call) piece() int {
	return min(max(windowBudget/len(k.nodes), minPiece), maxPiece) &^ 63
}

// window returns the most bytes that divide can give out in pieces.
func (k *call) window() int {
	fewest := len(k.seats)
	for _, ranks := range k.nodes {
		fewest = min(fewest, len(ranks))
	}
	return k.piece() * fewest * len(k.nodes)
}

// divide sets k.shares to parts of a window: equal among the nodes but one to skip, then among each node's ranks.
func (k *call) divide(window intranode.Span, skip int) []intranode.Span {
	split := func(whole intranode.Span, part, most, least int) intranode.Span {
		parts := min(max(whole.Size/least, 1), most)
		each := ((whole.Size+parts-1)/parts + 63) &^ 63
		return whole.Part(part*each, each)
	}
	clear(k.shares)
	part, owners := 0, len(k.nodes)
	if skip != noNode {
		owners--
	}
	for n, ranks := range k.nodes {
		if n == skip {
			continue
		}
		share := split(window, part, owners, minNodeShare)
		for i, rank := range ranks {
			k.shares[rank] = split(share, i, len(ranks), minRankShare)
		}
		part++
	}
	return k.shares
}

func (k *call) reduceLarge(dst, src intranode.Buffer) (err error) {
	whole, window := intranode.Span{Size: len(src.Data)}, k.window()
	for offset := 0; offset < whole.Size && err == nil; offset += window {
		shares := k.divide(whole.Part(offset, window), noNode)
		var result intranode.Buffer
		if len(dst.Data) > 0 {
			result = dst.Slice(shares[k.rank])
		} else {
			result.Data = k.results.take(shares[k.rank].Size)
		}
		if err = k.reduceShares(result.Data, src, shares); err != nil {
			break
		}
		if k.op.Kind == backend.AllReduce {
			err = k.spread(dst, shares, noNode)
		} else {
			err = k.gather(dst, result, shares)
		}
	}
	return err
}

func (k *call) reduceScatter(dst, src intranode.Buffer) (err error) {
	shares, piece := k.layOut(k.shares, k.op.Counts), k.piece()
	for offset, longest := 0, intranode.Longest(shares); offset < longest && err == nil; offset += piece {
		for rank, share := range shares {
			k.sends[rank] = share.Part(offset, piece)
		}
		err = k.reduceShares(intranode.Span{Size: len(dst.Data)}.Part(offset, piece).Of(dst.Data), src, k.sends)
	}
	return err
}

// broadcastLarge has the root deal a window among the other nodes, which spread it among themselves.
func (k *call) broadcastLarge(data intranode.Buffer) (err error) {
	root := k.op.Root
	whole, window := intranode.Span{Size: len(data.Data)}, k.window()
	for offset := 0; offset < whole.Size && err == nil; offset += window {
		part := whole.Part(offset, window)
		shares := k.divide(part, k.seats[root].node)
		if k.rank == root {
			for rank, share := range shares {
				k.remote.Send(rank, k.op.Seq, share.Of(data.Data))
			}
		}
		k.remote.Receive(root, k.op.Seq, shares[k.rank].Of(data.Data))
		if err = k.remote.Run(k.op.Cancel); err != nil {
			break
		}
		if k.isNeighbour(root) {
			err = k.broadcastNear(data.Slice(part), k.seats[root].index)
		} else {
			err = k.spread(data, shares, k.seats[root].node)
		}
	}
	return err
}

// takeTurn sets k.localShares to the share that each neighbour handles in a turn,
// and returns the owner of this rank's. It reports whether any share has data.
func (k *call) takeTurn(turn []int, shares []intranode.Span) (owner int, busy bool) {
	for i, rank := range turn {
		k.localShares[i] = intranode.Span{}
		if rank != noRank {
			k.localShares[i] = shares[rank]
		}
	}
	return turn[k.seats[k.rank].index], intranode.Longest(k.localShares) > 0
}

// reduceShares sets each rank's dst to the reduction of its share of all ranks' src.
func (k *call) reduceShares(dst []byte, src intranode.Buffer, shares []intranode.Span) error {
	op, index := k.op, k.seats[k.rank].index
	final, widening := reduce.Final(op.Type, op.Reduction, len(k.seats)), k.widened(op.Type, 8)/8
	if len(k.nodes) == len(k.seats) {
		// Nothing is combined within a node, so nothing needs widening.
		final, widening = k.kernel(), 1
	}
	asItIs := len(k.neighbours) == 1 && widening == 1

	size := shares[k.rank].Size * widening
	need := size * (len(k.nodes) - 1)
	for _, turn := range k.turns {
		if owner := turn[index]; owner != noRank && !asItIs {
			need += shares[owner].Size * widening
		}
	}
	free := k.partials.take(need)

	var own []byte
	for _, turn := range k.turns {
		owner, busy := k.takeTurn(turn, shares)
		if !busy {
			continue
		}
		partial := k.localShares[index].Of(src.Data)
		if !asItIs {
			partial, free = free[:len(partial)*widening], free[len(partial)*widening:]
			if err := k.steps.Combine(reduce.Partial(op.Type, op.Reduction), partial, src, k.localShares); err != nil {
				return err
			}
		}
		if owner == k.rank {
			own = partial
		} else {
			k.remote.Send(owner, op.Seq, partial)
		}
	}
	k.inputs = k.inputs[:0]
	for n := range k.nodes {
		input := own
		if n != k.home {
			input, free = free[:size], free[size:]
			k.remote.Receive(k.delegate(k.rank, n), op.Seq, input)
		}
		k.inputs = append(k.inputs, input)
	}
	if err := k.remote.Run(op.Cancel); err != nil {
		return err
	}
	k.finish(final, dst)
	return nil
}

// finish reduces k.inputs into dst.
func (k *call) finish(kernel reduce.Kernel, dst []byte) {
	k.outputs = append(k.outputs[:0], dst)
	kernel.Run(k.outputs, k.inputs)
	clear(k.inputs)
	clear(k.outputs)
}

// spread copies each owner's share of data to all other ranks, but those of a node to skip.
func (k *call) spread(data intranode.Buffer, shares []intranode.Span, skip int) error {
	index := k.seats[k.rank].index
	for distance := 1; distance < len(k.nodes); distance++ {
		if n := (k.home + distance) % len(k.nodes); n != skip {
			k.remote.Send(k.delegate(k.rank, n), k.op.Seq, shares[k.rank].Of(data.Data))
		}
	}
	for _, turn := range k.turns {
		if owner := turn[index]; owner != noRank && owner != k.rank {
			k.remote.Receive(owner, k.op.Seq, shares[owner].Of(data.Data))
		}
	}
	err := k.remote.Run(k.op.Cancel)
	for _, turn := range k.turns {
		if _, busy := k.takeTurn(turn, shares); busy && err == nil {
			err = k.steps.Share(data, data.Slice(k.localShares[index]), k.localShares, intranode.Everyone)
		}
	}
	return err
}

// gather copies each rank's src to its share of the root's dst.
func (k *call) gather(dst, src intranode.Buffer, shares []intranode.Span) error {
	root := k.op.Root
	if !k.isNeighbour(root) {
		k.remote.Send(root, k.op.Seq, src.Data)
		return k.remote.Run(k.op.Cancel)
	}
	k.takeTurn(k.neighbours, shares)
	if err := k.steps.Share(dst, src, k.localShares, k.seats[root].index); err != nil || k.rank != root {
		return err
	}
	for rank, share := range shares {
		if !k.isNeighbour(rank) {
			k.remote.Receive(rank, k.op.Seq, share.Of(dst.Data))
		}
	}
	return k.remote.Run(k.op.Cancel)
}

// deal runs a scatter or an all-to-all: within the node, then straight to the other ranks.
func (k *call) deal(dst, src intranode.Buffer) error {
	k.layOutDeal()
	for i, rank := range k.neighbours {
		k.localShares[i], k.localSends[i] = k.shares[rank], k.sends[rank]
	}
	if err := k.steps.Deal(dst, src, k.localShares, k.localSends); err != nil {
		return err
	}
	for distance := 1; distance < len(k.seats); distance++ {
		if rank := (k.rank + distance) % len(k.seats); !k.isNeighbour(rank) {
			k.remote.Send(rank, k.op.Seq, k.sends[rank].Of(src.Data))
			k.remote.Receive(rank, k.op.Seq, k.shares[rank].Of(dst.Data))
		}
	}
	return k.remote.Run(k.op.Cancel)
}
