package ipc

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Heap is one process's view of memory that several owners allocate from and
// all can reach. Its methods may be called concurrently.
type Heap struct {
	file   *os.File
	owner  int
	arenas [][arenaCount]atomic.Pointer[[]byte] // by owner
	grown  atomic.Int32                         // this owner's arenas from here on are unmapped

	mapMu sync.Mutex
	// directory is nil unless the arenas are System V memory.
	directory []byte

	mu     sync.Mutex
	blocks allocator
	closed bool
}

// OpenHeap takes over file, a segment from [NewHeap] or of any size, that each
// of owners processes opens with its own number, from 0.
func OpenHeap(file *os.File, owner, owners int) (*Heap, error) {
	if owner < 0 || owner >= owners || owners >= 1<<(63-regionBits) {
		return nil, errors.Join(fmt.Errorf("ipc: a heap cannot have owner %d of %d", owner, owners), file.Close())
	}
	h := &Heap{file: file, owner: owner, arenas: make([][arenaCount]atomic.Pointer[[]byte], owners)}
	if err := h.prepare(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	h.blocks.init(uint64(owner) << regionBits)
	return h, nil
}

// Alloc returns size > 0 zeroed bytes, aligned to 64, and their address.
func (h *Heap) Alloc(size int) (memory []byte, addr uint64, err error) {
	if size <= 0 {
		return nil, 0, fmt.Errorf("ipc: cannot allocate %d bytes", size)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, 0, errHeapClosed
	}
	// The kernel would accept any size, and kill a process when the pages are touched.
	if limit := machineMemory(); uint64(size) > limit {
		return nil, 0, fmt.Errorf("ipc: cannot allocate %d bytes: this machine has %d", size, limit)
	}
	addr, ok := h.blocks.take(uint64(size))
	if !ok {
		return nil, 0, fmt.Errorf(
			"ipc: no room for %d bytes among the %d that one process may hold: free other buffers", size, 1<<regionBits)
	}
	if memory, err = h.Bytes(addr, size); err != nil {
		h.blocks.give(addr)
		return nil, 0, err
	}
	_, index, _ := locate(addr)
	h.grown.Store(max(h.grown.Load(), int32(index+1)))
	return memory, addr, nil
}

// Freed blocks below punchSize are kept for reuse, up to keptLimit in all.
const (
	punchSize = 256 << 10
	keptLimit = 8 << 20
)

// Free releases a block from Alloc and gives its memory back to the system.
func (h *Heap) Free(addr uint64) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	size, ok := h.blocks.give(addr)
	if !ok {
		return errors.New("ipc: this memory was not allocated here, or is already free")
	}
	var err error
	if size >= punchSize {
		err = h.punch(span{addr, size})
	} else {
		err = h.zero(span{addr, size})
	}
	if h.blocks.kept > keptLimit {
		for _, free := range h.blocks.free {
			err = errors.Join(err, h.punch(free))
		}
		h.blocks.kept = 0
	}
	if h.closed && len(h.blocks.live) == 0 {
		err = errors.Join(err, h.release())
	}
	return err
}

func (h *Heap) zero(s span) error {
	memory, err := h.Bytes(s.addr, int(s.size))
	clear(memory)
	h.blocks.kept += s.size
	return err
}

// Bytes returns size bytes at addr, inside a block of any owner.
func (h *Heap) Bytes(addr uint64, size int) ([]byte, error) {
	owner, index, offset := locate(addr)
	if owner >= len(h.arenas) || size < 0 || offset+uint64(size) > arenaSize(index) {
		return nil, fmt.Errorf("ipc: %d bytes at %#x are not in the heap", size, addr)
	}
	arena := h.arenas[owner][index].Load()
	if arena == nil {
		var err error
		if arena, err = h.mapArena(owner, index); err != nil {
			return nil, err
		}
	}
	return (*arena)[offset:][:size:size], nil
}

// Find returns the address of memory, if that lies in this owner's part of the heap.
func (h *Heap) Find(memory []byte) (addr uint64, ok bool) {
	start := uintptr(unsafe.Pointer(unsafe.SliceData(memory)))
	for index := range int(h.grown.Load()) {
		if arena := h.arenas[h.owner][index].Load(); arena != nil {
			if offset := start - uintptr(unsafe.Pointer(unsafe.SliceData(*arena))); offset < uintptr(len(*arena)) {
				return uint64(h.owner)<<regionBits + arenaStart(index) + uint64(offset), true
			}
		}
	}
	return 0, false
}

var errHeapClosed = errors.New("ipc: the heap is closed")

// Close unmaps other owners' memory. This owner's blocks stay valid until each is freed.
func (h *Heap) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return errHeapClosed
	}
	h.closed = true
	var err error
	for owner := range h.arenas {
		if owner != h.owner {
			err = errors.Join(err, h.unmap(owner))
		}
	}
	if len(h.blocks.live) == 0 {
		err = errors.Join(err, h.release())
	}
	return err
}

var machineMemory = sync.OnceValue(func() uint64 {
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) != nil {
		return 1 << regionBits
	}
	return (info.Totalram + info.Totalswap) * uint64(info.Unit)
})
