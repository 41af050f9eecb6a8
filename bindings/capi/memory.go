package capi

import (
	"context"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/ccl"
)

const (
	// foreignBit marks a pointer that stands for memory in a plugin's process, so that it equals no
	// pointer of this one.
	foreignBit = 1 << 62
	// foreignAlignment is as much as any device gives.
	foreignAlignment = 4096
)

type allocation struct {
	pointer uintptr
	buffer  ccl.Buffer
	world   *ccl.Comm
}

// registry finds what gorunAlloc and gorunAllocHost returned.
type registry struct {
	mu       sync.RWMutex
	onHost   map[uintptr]ccl.Buffer
	onDevice []allocation // by pointer
	// usesDevice spares programs without device memory the lock.
	usesDevice atomic.Bool
	// foreignEnd is how much of the range above foreignBit has been given out.
	foreignEnd atomic.Uintptr
}

var allocations = registry{onHost: map[uintptr]ccl.Buffer{}}

func (r *registry) alloc(c *comm, size int, onHost bool, out *uintptr) error {
	allocate := c.Alloc
	if onHost {
		allocate = c.AllocHost
	}
	if size == 0 {
		size = 1 // each allocation has a pointer of its own
	}
	buffer, err := allocate(context.Background(), ccl.Uint8, size)
	if err != nil {
		return err
	}
	pointer, err := buffer.Pointer()
	if err != nil {
		pointer = r.foreignPointer(size)
	}
	*out = pointer
	r.mu.Lock()
	defer r.mu.Unlock()
	if buffer.OnDevice() {
		r.usesDevice.Store(true)
		r.onDevice = slices.Insert(r.onDevice, r.after(pointer), allocation{pointer, buffer, c.world})
	} else {
		r.onHost[pointer] = buffer
	}
	return nil
}

// foreignPointer returns a range that has never been used. The plugin's own
// address would not do, as another world's plugin may hand out the same one.
func (r *registry) foreignPointer(size int) uintptr {
	room := uintptr(size/foreignAlignment+1) * foreignAlignment
	return foreignBit | (r.foreignEnd.Add(room) - room)
}

// after returns the index of the first device allocation that starts above pointer.
func (r *registry) after(pointer uintptr) int {
	return sort.Search(len(r.onDevice), func(i int) bool { return r.onDevice[i].pointer > pointer })
}

func (r *registry) free(pointer uintptr) error {
	r.mu.Lock()
	buffer, found := r.onHost[pointer]
	delete(r.onHost, pointer)
	if i := r.after(pointer) - 1; !found && i >= 0 && r.onDevice[i].pointer == pointer {
		buffer, found = r.onDevice[i].buffer, true
		r.onDevice = slices.Delete(r.onDevice, i, i+1)
	}
	r.mu.Unlock()
	switch {
	case found:
		return buffer.Free()
	case pointer == 0:
		return nil
	}
	return invalidf("%#x is not from gorunAlloc or gorunAllocHost, or is already free", pointer)
}

func (r *registry) forgetDevice(world *ccl.Comm) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onDevice = slices.DeleteFunc(r.onDevice, func(a allocation) bool { return a.world == world })
}

// find returns size bytes at pointer, if that lies in a device allocation.
func (r *registry) find(pointer uintptr, size int) (ccl.Buffer, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if i := r.after(pointer) - 1; i >= 0 {
		// An empty range may lie at the very end.
		a, offset := r.onDevice[i].buffer, int(pointer-r.onDevice[i].pointer)
		if offset < a.Len() || offset == a.Len() && size == 0 {
			return a.Range(offset, offset+size), true
		}
	}
	return ccl.Buffer{}, false
}

// maxCount keeps sizes far from overflow; no memory is that large.
const maxCount = 1 << 43

// buffer describes n elements at pointer. callers says that they are the program's own device memory.
func (r *registry) buffer(pointer uintptr, t ccl.Type, n uint64, callers bool) (ccl.Buffer, error) {
	size := int(n) * t.Size()
	switch {
	case t.Size() == 0:
		return ccl.Buffer{}, invalidf("unknown data type")
	case n > maxCount || pointer == 0 && n > 0:
		return ccl.Buffer{}, invalidf("there cannot be %d elements at %#x", n, pointer)
	}
	if r.usesDevice.Load() {
		if bytes, ok := r.find(pointer, size); ok {
			return bytes.As(t), nil
		}
	}
	switch {
	case pointer&foreignBit != 0:
		return ccl.Buffer{}, invalidf("the device memory at %#x has been freed", pointer)
	case callers:
		return ccl.Wrap(pointer, t, int(n)), nil
	}
	// The memory is C's, which the garbage collector neither moves nor frees.
	return ccl.Slice(unsafe.Slice(*(**byte)(unsafe.Pointer(&pointer)), size)).As(t), nil
}
