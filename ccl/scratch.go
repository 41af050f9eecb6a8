package ccl

import (
	"errors"
	"slices"
	"sync"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// The pool keeps the most recently used scratch memory, up to both limits.
const (
	idleScratchBytes  = 512 << 20
	idleScratchBlocks = 64
)

// scratchPool lends memory to staging and fallbacks.
type scratchPool struct {
	world *world

	mu        sync.Mutex
	idle      []backend.Buffer // oldest first
	idleBytes int
	retired   []backend.Buffer
	closed    bool
}

// take returns at least size bytes.
func (p *scratchPool) take(size int, device bool) (backend.Buffer, error) {
	const unit = 4096
	size = (size + unit - 1) / unit * unit
	p.mu.Lock()
	for i, memory := range slices.Backward(p.idle) {
		if (memory.Space == backend.DeviceMemory) == device && memory.Size >= size && memory.Size <= 2*size {
			p.idle = slices.Delete(p.idle, i, i+1)
			p.idleBytes -= memory.Size
			p.mu.Unlock()
			return memory, nil
		}
	}
	p.mu.Unlock()
	return p.world.allocate(size, device)
}

func (p *scratchPool) give(memory backend.Buffer) {
	p.mu.Lock()
	p.idle = append(p.idle, memory)
	p.idleBytes += memory.Size
	var surplus []backend.Buffer
	for p.idleBytes > idleScratchBytes || len(p.idle) > idleScratchBlocks {
		surplus = append(surplus, p.idle[0])
		p.idleBytes -= p.idle[0].Size
		p.idle = p.idle[1:]
	}
	p.mu.Unlock()
	for _, memory := range surplus {
		_ = p.world.deallocate(memory) // a broken device shows in the next operation
	}
}

// retire keeps memory that something may still touch, until close. It reports false after that.
func (p *scratchPool) retire(memory backend.Buffer) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.retired = append(p.retired, memory)
	}
	return !p.closed
}

func (p *scratchPool) close() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, memory := range slices.Concat(p.idle, p.retired) {
		err = errors.Join(err, p.world.deallocate(memory))
	}
	p.idle, p.retired, p.closed = nil, nil, true
	return err
}
