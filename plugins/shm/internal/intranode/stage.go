package intranode

// A stage is where a rank puts private data for its peers, a piece in each round. Rounds are separated by barriers.
//
// Filling memory that another core has read takes about as long as reading it from there, since every cache line has
// to come back. So where data has just one reader, that rank fills the same memory in the next round.

import (
	"unsafe"

	"github.com/gorun-hpc/gorun/ipc"
)

const (
	// The first posts have a stage each; the others borrow from the heap.
	stageCount = 18
	// A stage has two halves, each with a cell for every rank.
	minHalf = 256 << 10
)

// stageAt returns the stage of one of a rank's first posts.
func (g *Group) stageAt(index int, number uint16) []byte {
	return g.stages[(int(number)*g.size+index)*2*g.half:][:2*g.half]
}

// claimNextStage starts to take size bytes of the next step's stage from the peers, if they are done with it.
func (c *Call) claimNextStage(size int) {
	if c.retires && c.number < stageCount {
		claim(unsafe.Pointer(&c.stageAt(c.me, c.number^1)[0]), size)
	}
}

// cellOf returns where one rank leaves a round's data for another. The two have a cell in each one's stage, and swap
// them every round.
func (c *Call) cellOf(from, to, round int) []byte {
	if round&1 != 0 {
		from, to = to, from
	}
	return c.views[from].stage[to*c.cell:][:c.cell]
}

// halfOf returns where a rank leaves a round's data for all. It fills that again two rounds later, after a barrier
// that the readers reach only when they have read it. Two ranks swap their second halves instead.
func (c *Call) halfOf(from, round int) []byte {
	if c.size == 2 {
		return c.views[from^(round&1)].stage[c.half:]
	}
	return c.views[from].stage[round&1*c.half:][:c.half]
}

// resultOf returns a cell's worth of halfOf that cellOf leaves free.
func (c *Call) resultOf(from, round int) []byte {
	if c.size == 2 {
		return c.halfOf(from, round)[:c.cell]
	}
	return c.halfOf(from, round)[from*c.cell:][:c.cell]
}

// evenPiece returns how many of size bytes go in a round, given the most that fit. After an even number of rounds, each
// rank holds the lines of its own stage, with which the next step begins. Little data is not worth another barrier.
func evenPiece(size, most int) int {
	const splitFrom = 4 << 10
	if size < splitFrom {
		return most
	}
	rounds := ipc.RoundUp((size+most-1)/most, 2)
	return ipc.RoundUp((size+rounds-1)/rounds, cacheLine)
}
