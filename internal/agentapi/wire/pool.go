package wire

import (
	"math/bits"
	"sync"
)

// Buffers from 2^minPooled to 2^maxPooled bytes are reused. A stream of such
// frames would otherwise keep the collector busy in a process with a small heap.
const minPooled, maxPooled = 12, 18

var pools [maxPooled + 1]sync.Pool

// buffer is the memory of one frame.
type buffer struct {
	data []byte
	pool *sync.Pool // nil if it is not for reuse
}

func newBuffer(size int) *buffer {
	class := bits.Len(uint(max(size, 1) - 1))
	if class < minPooled || class > maxPooled {
		return &buffer{data: make([]byte, size)}
	}
	b, _ := pools[class].Get().(*buffer)
	if b == nil {
		b = &buffer{data: make([]byte, 1<<class), pool: &pools[class]}
	}
	b.data = b.data[:size]
	return b
}

func (b *buffer) recycle() {
	if b != nil && b.pool != nil {
		b.pool.Put(b)
	}
}

// Recycle lets a received frame's memory be reused. It is optional, and may be
// called once, when nothing refers to Body or Payload any more.
func (f Frame) Recycle() { f.memory.recycle() }
