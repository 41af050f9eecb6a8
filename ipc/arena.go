package ipc

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The heap is one sparse segment, and an address is an offset in it. Each owner
// has a region, cut into arenas that double in size. A process maps an arena
// when it first needs it, so address space grows only with use.
//
// Under a limit on file size each arena is System V memory, and the segment is
// a directory of their names. A seal against growth tells the two apart.
const (
	regionBits     = 42
	firstArenaBits = 26
	arenaCount     = regionBits - firstArenaBits + 1
)

func directorySize(owners int) int { return owners * arenaCount * int(unsafe.Sizeof(SystemV{})) }

// NewHeap returns the segment that owners processes pass to [OpenHeap], and
// whether the limit on file size has made it a heap of System V memory.
func NewHeap(owners int) (file *os.File, systemV bool, err error) {
	if FitsFile(owners << regionBits) {
		file, err = NewSegment("heap", owners<<regionBits)
		return file, false, err
	}
	file, err = newSegment("heap", directorySize(owners), unix.F_SEAL_GROW)
	return file, true, err
}

// prepare maps the directory, or else gives the segment its size.
func (h *Heap) prepare() (err error) {
	seals, err := unix.FcntlInt(h.file.Fd(), unix.F_GET_SEALS, 0)
	if err == nil && seals&unix.F_SEAL_GROW != 0 {
		h.directory, err = Map(h.file, 0, directorySize(len(h.arenas)))
		return err
	}
	info, err := h.file.Stat()
	if size := len(h.arenas) << regionBits; err == nil && info.Size() < int64(size) {
		err = resize(h.file, size)
	}
	return err
}

func (h *Heap) mapArena(owner, index int) (*[]byte, error) {
	h.mapMu.Lock()
	defer h.mapMu.Unlock()
	slot := &h.arenas[owner][index]
	if slot.Load() == nil {
		memory, err := h.arenaMemory(owner, index)
		if err != nil {
			return nil, err
		}
		if index > 0 {
			_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // only a hint
		}
		slot.Store(&memory)
	}
	return slot.Load(), nil
}

// arenaMemory needs mapMu.
func (h *Heap) arenaMemory(owner, index int) (memory []byte, err error) {
	size := int(arenaSize(index))
	if h.directory == nil {
		return Map(h.file, int64(owner)<<regionBits+int64(arenaStart(index)), size)
	}
	// Peers learn of an address only after its owner has written the name.
	name := &unsafe.Slice((*SystemV)(unsafe.Pointer(&h.directory[0])), len(h.arenas)*arenaCount)[owner*arenaCount+index]
	switch {
	case owner == h.owner:
		*name, memory, err = NewSystemV(size)
		return memory, err
	case name.Size != size:
		return nil, fmt.Errorf("ipc: owner %d has allocated nothing in arena %d of the heap", owner, index)
	}
	return name.Map()
}

// punch frees the whole pages of s, which is this owner's, and zeroes the rest.
func (h *Heap) punch(s span) (err error) {
	if h.directory == nil {
		const mode = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
		err = unix.Fallocate(int(h.file.Fd()), mode, int64(s.addr), int64(s.size))
	} else if _, index, offset := locate(s.addr); h.arenas[h.owner][index].Load() != nil {
		err = removePages(*h.arenas[h.owner][index].Load(), offset, offset+s.size)
	}
	if err != nil {
		return fmt.Errorf("ipc: give shared memory back: %w", err)
	}
	return nil
}

func removePages(arena []byte, start, end uint64) error {
	page := uint64(os.Getpagesize())
	first := min(RoundUp(start, page), end)
	last := max(end&^(page-1), first)
	clear(arena[start:first])
	clear(arena[last:end])
	if first == last {
		return nil
	}
	return unix.Madvise(arena[first:last], unix.MADV_REMOVE)
}

func (h *Heap) unmap(owner int) (err error) {
	for index := range h.arenas[owner] {
		if arena := h.arenas[owner][index].Swap(nil); arena != nil {
			err = errors.Join(err, Unmap(*arena))
		}
	}
	return err
}

// release frees what a closed heap has kept for its last blocks.
func (h *Heap) release() error {
	h.mapMu.Lock()
	defer h.mapMu.Unlock()
	err := errors.Join(h.unmap(h.owner), h.file.Close())
	if h.directory != nil {
		err = errors.Join(err, Unmap(h.directory))
		h.directory = nil
	}
	return err
}

// locate splits an address into its owner, its arena and the offset in that.
func locate(addr uint64) (owner, index int, offset uint64) {
	inRegion := addr & (1<<regionBits - 1)
	index = bits.Len64(inRegion >> firstArenaBits)
	return int(addr >> regionBits), index, inRegion - arenaStart(index)
}

func arenaSize(index int) uint64 { return 1 << (firstArenaBits + max(index-1, 0)) }

func arenaStart(index int) uint64 {
	if index == 0 {
		return 0
	}
	return arenaSize(index)
}
