package toy

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// A device address holds the allocation's number above offsetBits, and the offset below.
const offsetBits = 40

// allocations counts those of all sessions, since an address must be unique in its process.
var allocations atomic.Uint64

// memory is the device's memory.
type memory struct {
	mu     sync.Mutex
	blocks map[uint64][]byte
	free   int
}

// Alloc implements backend.Session.
func (m *memory) Alloc(size int) (uint64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if size > m.free {
		return 0, fmt.Errorf("toy: %d bytes wanted and %d free: raise --backend-opt toy.memory", size, m.free)
	}
	if m.blocks == nil {
		m.blocks = map[uint64][]byte{}
	}
	m.free -= size
	addr := allocations.Add(1) << offsetBits
	m.blocks[addr] = make([]byte, size)
	return addr, nil
}

// Free implements backend.Session.
func (m *memory) Free(addr uint64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	block, found := m.blocks[addr]
	if !found {
		return fmt.Errorf("toy: %#x is not allocated", addr)
	}
	m.free += len(block)
	delete(m.blocks, addr)
	return nil
}

// bytes returns the memory behind a buffer of any space.
func (m *memory) bytes(b backend.Buffer) ([]byte, error) {
	if b.Space != backend.DeviceMemory || b.Size == 0 {
		return b.Host, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	offset := b.Addr & (1<<offsetBits - 1)
	block := m.blocks[b.Addr-offset]
	if int(offset)+b.Size > len(block) {
		return nil, fmt.Errorf("toy: %d bytes at %#x are not device memory", b.Size, b.Addr)
	}
	return block[offset:][:b.Size], nil
}
