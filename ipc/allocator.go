package ipc

import (
	"cmp"
	"slices"
)

// Small blocks share no cache line, and larger ones no page.
const (
	smallAlignment = 64
	pageAlignment  = 4096
)

type span struct{ addr, size uint64 }

// allocator hands out one region's addresses, lowest first. It keeps its books
// in private memory, where no stray write of another process can reach them.
type allocator struct {
	free []span // sorted; none crosses an arena's edge
	live map[uint64]uint64
	kept uint64 // bytes freed without being given back to the system
}

func (a *allocator) init(region uint64) {
	a.live = map[uint64]uint64{}
	for index := range arenaCount {
		a.free = append(a.free, span{region + arenaStart(index), arenaSize(index)})
	}
}

func (a *allocator) take(size uint64) (addr uint64, ok bool) {
	alignment := uint64(smallAlignment)
	if size >= pageAlignment {
		alignment = pageAlignment
	}
	size = RoundUp(size, alignment)
	for i, free := range a.free {
		addr, end := RoundUp(free.addr, alignment), free.addr+free.size
		if addr+size > end {
			continue
		}
		rest := slices.DeleteFunc([]span{{free.addr, addr - free.addr}, {addr + size, end - addr - size}},
			func(s span) bool { return s.size == 0 })
		a.free = slices.Replace(a.free, i, i+1, rest...)
		a.live[addr] = size
		return addr, true
	}
	return 0, false
}

func (a *allocator) give(addr uint64) (size uint64, ok bool) {
	if size, ok = a.live[addr]; !ok {
		return 0, false
	}
	delete(a.live, addr)
	i, _ := slices.BinarySearchFunc(a.free, addr, func(s span, addr uint64) int { return cmp.Compare(s.addr, addr) })
	a.free = slices.Insert(a.free, i, span{addr, size})
	a.mergeWithPrevious(i + 1)
	a.mergeWithPrevious(i)
	return size, true
}

func (a *allocator) mergeWithPrevious(i int) {
	if i == 0 || i >= len(a.free) {
		return
	}
	if _, _, offset := locate(a.free[i].addr); offset > 0 && a.free[i-1].addr+a.free[i-1].size == a.free[i].addr {
		a.free[i-1].size += a.free[i].size
		a.free = slices.Delete(a.free, i, i+1)
	}
}
