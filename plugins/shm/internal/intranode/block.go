package intranode

import (
	"math/bits"
	"unsafe"
)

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
	free := g.freeAmong(set)
	if free == 0 {
		return noBlock
	}
	number := bits.TrailingZeros32(free)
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

// claimNextBlock starts to take the lines of the block that the next send will fill, if that is free by now.
func (g *Group) claimNextBlock(size int) {
	g.blockMu.Lock()
	free := g.freeAmong(earlyBlocks)
	g.blockMu.Unlock()
	if free != 0 {
		claim(unsafe.Pointer(&g.block(g.me, int8(bits.TrailingZeros32(free)))[0]), size)
	}
}

// freeAmong returns the free blocks of a set. The caller holds blockMu.
func (g *Group) freeAmong(set uint32) uint32 {
	if returned := &g.rankStates[g.me].returned; g.freeBlocks&set == 0 && returned.Load() != 0 {
		g.freeBlocks |= returned.Swap(0)
	}
	return g.freeBlocks & set
}
