package ccl

import (
	"context"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// block is one allocation.
type block struct {
	world  *world
	memory backend.Buffer
	// err stands in for all else in a broken Buffer.
	err   error
	freed atomic.Bool
	// holds counts the program, until Free, and each unfinished Work.
	holds atomic.Int32
	// tainted says that a failed operation used it, so a peer or a device may still write to it.
	tainted atomic.Bool
}

// Alloc returns n elements on this rank's device, or in the shared heap if the
// backend has no devices. Their values are undefined. It is not collective.
func (c *Comm) Alloc(ctx context.Context, t Type, n int) (Buffer, error) {
	return c.alloc(ctx, t, n, c.world.chosen.DeviceMemory)
}

// AllocHost returns n zeroed elements in the node's shared heap, which
// collectives read and write without staging. It is not collective.
func (c *Comm) AllocHost(ctx context.Context, t Type, n int) (Buffer, error) {
	return c.alloc(ctx, t, n, false)
}

func (c *Comm) alloc(ctx context.Context, t Type, n int, device bool) (Buffer, error) {
	w := c.world
	size, err := byteSize(t, n)
	if err == nil {
		err = context.Cause(ctx)
	}
	if err == nil {
		err = c.acquire()
	}
	if err != nil {
		return Buffer{}, w.describe("alloc", err)
	}
	defer c.release()
	memory, err := w.allocate(size, device)
	if err != nil {
		return Buffer{}, w.describe("alloc", err)
	}
	b := Buffer{host: unsafe.Pointer(unsafe.SliceData(memory.Host)), size: size,
		block: &block{world: w, memory: memory}, typ: t, device: device}
	if device {
		b.addr = memory.Addr
	}
	b.block.holds.Store(1)
	return b, nil
}

func (w *world) allocate(size int, device bool) (memory backend.Buffer, err error) {
	memory = backend.Buffer{Space: backend.SharedMemory, Size: size}
	if device {
		memory.Space = backend.DeviceMemory
	}
	switch {
	case size == 0:
	case device:
		memory.Addr, err = w.chosen.session.Alloc(size)
	default:
		memory.Host, memory.Addr, err = w.member.Heap.Alloc(size)
	}
	return memory, err
}

func (w *world) deallocate(memory backend.Buffer) error {
	switch {
	case memory.Size == 0:
		return nil
	case memory.Space == backend.DeviceMemory:
		return w.chosen.free(memory.Addr)
	}
	return w.member.Heap.Free(memory.Addr)
}

// Free releases a whole buffer from Alloc or AllocHost, once the operations
// that streams hold for it have finished. No blocking call may be using it. Host buffers outlive Close until
// they are freed.
func (b Buffer) Free() error {
	err := b.usable()
	switch {
	case err != nil:
	case b.block == nil:
		err = invalidf("the buffer is the program's own memory, not from Alloc")
	case b.size != b.block.memory.Size:
		err = invalidf("the buffer is a Range: free the one that Alloc returned")
	case b.block.freed.Swap(true):
		err = invalidf("the buffer has been freed")
	default:
		err = b.block.drop()
	}
	if err != nil {
		return fmt.Errorf("ccl: free: %w", err)
	}
	return nil
}

// taint may be called on nil, which stands for the program's own memory.
func (b *block) taint() {
	if b != nil {
		b.tainted.Store(true)
	}
}

func (b *block) drop() error {
	if b.holds.Add(-1) > 0 || b.tainted.Load() && b.world.scratch.retire(b.memory) {
		return nil
	}
	return b.world.deallocate(b.memory)
}
