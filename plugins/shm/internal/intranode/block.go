package intranode

import "math/bits"

const (
	// A block carries part of a send from a private buffer. Sends that nobody is
	// receiving yet may hold only the early blocks, so they hold up no other.
	blockCount  = 16
	blockSize   = 32 << 10
	earlyBlocks = 0x00ff
	laterBlocks = 0xff00
	noBlock     = -1
)

// takeBlock returns one of this rank's blocks from a set, or noBlock.
func (g *Group) takeBlock(set uint32) int8 {
	g.blockMu.Lock()
	defer g.blockMu.Unlock()
	if returned := &g.rankStates[g.me].returned; g.freeBlocks&set == 0 && returned.Load() != 0 {
		g.freeBlocks |= returned.Swap(0)
	}
	if g.freeBlocks&set == 0 {
		return noBlock
	}
	number := bits.TrailingZeros32(g.freeBlocks & set)
	g.freeBlocks &^= 1 << number
	return int8(number)
}

func (g *Group) returnBlock(owner int, number int8) {
	g.rankStates[owner].returned.Or(1 << number)
	g.rankStates[owner].bell.Ring()
}

func (g *Group) block(owner int, number int8) []byte {
	return g.blocks[(owner*blockCount+int(number))*blockSize:][:blockSize]
}
