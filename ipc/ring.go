package ipc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"
)

// RingHeader is the number of bytes that a [Ring] needs besides its capacity.
const RingHeader = 512

// ErrCorrupt says that the other process wrote something impossible into a [Ring].
var ErrCorrupt = errors.New("ipc: the ring holds a malformed record")

// ringHeader keeps each word on cache lines of its own.
type ringHeader struct {
	written  atomic.Uint64
	_        [120]byte
	read     atomic.Uint64
	_        [120]byte
	readable Doorbell
	_        [124]byte
	writable Doorbell
}

// A record is an 8-byte length, then the bytes, padded to 8. It never wraps:
// skipToStart in place of a length fills the rest of the lap.
const (
	lengthSize  = 8
	skipToStart = ^uint64(0)
)

// Ring is a queue of records in shared memory, from one writer to one reader.
// No method blocks: wait on [Ring.Readable] or [Ring.Writable].
type Ring struct {
	header *ringHeader
	data   []byte

	reserved uint64 // the writer's position after Commit
	seenRead uint64 // the writer's last look at header.read
	_        [112]byte
	peeked   uint64 // the reader's position after Release
}

// NewRing returns the ring in memory, which is aligned to 8 and holds
// [RingHeader] bytes and then a power of two, at least 64.
func NewRing(memory []byte) (*Ring, error) {
	capacity := len(memory) - RingHeader
	if capacity < 64 || capacity&(capacity-1) != 0 {
		return nil, fmt.Errorf("ipc: a ring takes %d bytes plus a power of two from 64, not %d",
			RingHeader, len(memory))
	}
	return &Ring{header: (*ringHeader)(unsafe.Pointer(&memory[0])), data: memory[RingHeader:]}, nil
}

// MaxRecord returns the size of the largest record.
func (r *Ring) MaxRecord() int { return len(r.data)/2 - lengthSize }

// Readable is rung by Commit.
func (r *Ring) Readable() *Doorbell { return &r.header.readable }

// Writable is rung by Release.
func (r *Ring) Writable() *Doorbell { return &r.header.writable }

// Reserve returns room for a record, aligned to 8, or nil while the ring is too
// full. It panics if size is over MaxRecord.
func (r *Ring) Reserve(size int) []byte {
	if size < 0 || size > r.MaxRecord() {
		panic(fmt.Sprintf("ipc: a record of %d bytes does not fit a ring of %d", size, len(r.data)))
	}
	capacity := uint64(len(r.data))
	position := r.header.written.Load()
	offset, skip := position&(capacity-1), uint64(0)
	if offset+footprint(uint64(size)) > capacity {
		skip = capacity - offset
	}
	end := position + skip + footprint(uint64(size))
	if end-r.seenRead > capacity {
		if r.seenRead = r.header.read.Load(); end-r.seenRead > capacity {
			return nil
		}
	}
	if skip > 0 {
		binary.NativeEndian.PutUint64(r.data[offset:], skipToStart)
		offset = 0
	}
	binary.NativeEndian.PutUint64(r.data[offset:], uint64(size))
	r.reserved = end
	return r.data[offset+lengthSize:][:size:size]
}

// Commit publishes the record from the last Reserve.
func (r *Ring) Commit() {
	r.header.written.Store(r.reserved)
	r.header.readable.Ring()
}

// Empty reports whether every committed record has been released.
func (r *Ring) Empty() bool { return r.header.read.Load() == r.header.written.Load() }

// Peek returns the oldest record, valid until Release, or nil if there is none.
func (r *Ring) Peek() ([]byte, error) {
	capacity := uint64(len(r.data))
	position, written := r.header.read.Load(), r.header.written.Load()
	if position == written {
		return nil, nil
	}
	offset := position & (capacity - 1) &^ (lengthSize - 1)
	size := binary.NativeEndian.Uint64(r.data[offset:])
	if size == skipToStart {
		position, offset = position+capacity-offset, 0
		size = binary.NativeEndian.Uint64(r.data)
	}
	if size > capacity || offset+footprint(size) > capacity || position+footprint(size) > written {
		return nil, ErrCorrupt
	}
	r.peeked = position + footprint(size)
	return r.data[offset+lengthSize:][:size:size], nil
}

// Release drops the record from the last Peek.
func (r *Ring) Release() {
	r.header.read.Store(r.peeked)
	r.header.writable.Ring()
}

func footprint(size uint64) uint64 { return lengthSize + RoundUp(size, lengthSize) }

// RoundUp rounds n up to a multiple of unit, a power of two.
func RoundUp[T int | uint64](n, unit T) T { return (n + unit - 1) &^ (unit - 1) }
