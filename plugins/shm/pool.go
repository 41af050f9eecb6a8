package shm

import (
	"sync"
	"sync/atomic"
	"time"
)

// pool keeps the scratch state of operations for reuse, so that they do not
// allocate. One operation at a time, the usual case, takes no lock.
type pool[T any] struct {
	first     *T
	firstBusy atomic.Uint64
	create    func() *T
	limit     int

	mu        sync.Mutex
	all, idle []*T // but for first
	drained   bool
}

func (p *pool[T]) init(create func() *T, limit int) {
	p.first, p.create, p.limit = create(), create, limit
}

// take returns nil if limit are in use, or after drain.
func (p *pool[T]) take() *T {
	if p.firstBusy.CompareAndSwap(0, 1) {
		return p.first
	}
	return p.takeOther()
}

func (p *pool[T]) takeOther() (item *T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch last := len(p.idle) - 1; {
	case p.drained:
	case last >= 0:
		item, p.idle = p.idle[last], p.idle[:last]
	case 1+len(p.all) < p.limit:
		item = p.create()
		p.all = append(p.all, item)
	}
	return item
}

func (p *pool[T]) give(item *T) {
	if item == p.first {
		p.firstBusy.Store(0)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, item)
}

// drain waits until every item is back, and returns them all.
func (p *pool[T]) drain() []*T {
	othersBack := func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.drained = true
		return len(p.idle) == len(p.all)
	}
	for !othersBack() || !p.firstBusy.CompareAndSwap(0, 1) {
		time.Sleep(100 * time.Microsecond)
	}
	return append(p.all, p.first)
}
