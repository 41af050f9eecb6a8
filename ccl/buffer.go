package ccl

import (
	"fmt"
	"math/bits"
	"reflect"
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Type is an element type.
type Type = backend.Type

// The element types.
const (
	Int8     = backend.Int8
	Uint8    = backend.Uint8
	Int32    = backend.Int32
	Uint32   = backend.Uint32
	Int64    = backend.Int64
	Uint64   = backend.Uint64
	Float16  = backend.Float16
	BFloat16 = backend.BFloat16
	Float32  = backend.Float32
	Float64  = backend.Float64
)

// Reduction combines the ranks' elements.
type Reduction = backend.Reduction

// The reductions. Integers wrap around, and their Avg rounds toward zero.
const (
	Sum  = backend.Sum
	Prod = backend.Prod
	Min  = backend.Min
	Max  = backend.Max
	Avg  = backend.Avg
)

// Element is a Go type that a [Buffer] can hold. uint16 holds the bits of
// [Float16], or after [Buffer.As] of [BFloat16].
type Element interface {
	~int8 | ~uint8 | ~uint16 | ~int32 | ~uint32 | ~int64 | ~uint64 | ~int | ~uint | ~float32 | ~float64
}

var typeOfKind = [...]Type{
	reflect.Int8: Int8, reflect.Uint8: Uint8, reflect.Uint16: Float16, reflect.Int32: Int32, reflect.Uint32: Uint32,
	reflect.Int64: Int64, reflect.Uint64: Uint64, reflect.Int: Int64, reflect.Uint: Uint64,
	reflect.Float32: Float32, reflect.Float64: Float64,
}

func typeOf[T Element]() Type { return typeOfKind[reflect.TypeFor[T]().Kind()] }

// Buffer is a typed range of host or device memory. Like a slice, it is a small
// value that refers to the memory. The zero Buffer stands for one that an
// operation does not use on this rank.
//
// A bad call of Range or As gives a Buffer whose every use returns the error.
type Buffer struct {
	host  unsafe.Pointer
	addr  uint64 // on a device
	size  int    // in bytes
	block *block // nil for the program's own memory
	typ   Type

	device bool
}

// Slice returns a buffer over ordinary memory.
func Slice[T Element](data []T) Buffer {
	t := typeOf[T]()
	return Buffer{host: unsafe.Pointer(unsafe.SliceData(data)), size: len(data) * t.Size(), typ: t}
}

// Wrap returns a buffer over n elements of the program's own device memory,
// such as a tensor's. The program keeps it allocated while operations use it.
func Wrap(address uintptr, t Type, n int) Buffer {
	size, err := byteSize(t, n)
	switch {
	case err != nil:
		return broken(err)
	case address == 0 && n > 0 || address%uintptr(t.Size()) != 0:
		return broken(invalidf("%#x is not the address of a %v", address, t))
	}
	return Buffer{addr: uint64(address), size: size, typ: t, device: true}
}

// maxBytes keeps sums of sizes far from overflow.
const maxBytes = 1 << 46

func byteSize(t Type, n int) (int, error) {
	if t.Size() == 0 {
		return 0, invalidf("unknown element type %d", uint8(t))
	}
	if n < 0 || n > maxBytes/t.Size() {
		return 0, invalidf("a buffer holds 0 to %d elements of %v, not %d", maxBytes/t.Size(), t, n)
	}
	return n * t.Size(), nil
}

// elements converts bytes to elements without dividing.
func elements(t Type, size int) int { return size >> (bits.TrailingZeros(uint(t.Size())) & 3) }

func broken(err error) Buffer { return Buffer{block: &block{err: err}} }

// View returns host memory as a slice, valid until the buffer is freed. T must
// match the buffer's type.
func View[T Element](b Buffer) ([]T, error) {
	want := typeOf[T]()
	switch err := b.usable(); {
	case err != nil:
		return nil, fmt.Errorf("ccl: view: %w", err)
	case b.device:
		return nil, invalidf("ccl: view: the buffer is on a device: Copy it to host memory first")
	case b.typ != want && (b.typ != BFloat16 || want != Float16):
		return nil, invalidf("ccl: view: the buffer holds %v, not %v: use As to reinterpret it", b.typ,
			reflect.TypeFor[T]())
	}
	return unsafe.Slice((*T)(b.host), b.Len()), nil
}

// Type returns the element type.
func (b Buffer) Type() Type { return b.typ }

// Len returns the number of elements.
func (b Buffer) Len() int { return b.size / max(b.typ.Size(), 1) }

// OnDevice reports whether the memory is a device's.
func (b Buffer) OnDevice() bool { return b.device }

// Range returns elements lo up to, not including, hi.
func (b Buffer) Range(lo, hi int) Buffer {
	if err := b.usable(); err != nil {
		return broken(err)
	}
	if lo < 0 || hi < lo || hi > b.Len() {
		return broken(invalidf("Range(%d, %d) is outside a buffer of %d elements", lo, hi, b.Len()))
	}
	offset := lo * b.typ.Size()
	b.size = (hi - lo) * b.typ.Size()
	if b.device {
		b.addr += uint64(offset)
	} else if b.size > 0 { // a pointer past the end would keep another object alive
		b.host = unsafe.Add(b.host, offset)
	}
	return b
}

// As returns the same bytes as elements of type t.
func (b Buffer) As(t Type) Buffer {
	if err := b.usable(); err != nil {
		return broken(err)
	}
	if _, err := byteSize(t, 0); err != nil {
		return broken(err)
	}
	if b.size%t.Size() != 0 || b.size > 0 && b.start()%uint64(t.Size()) != 0 {
		return broken(invalidf("%d bytes at %#x cannot be seen as %v: size and address must be multiples of %d", b.size,
			b.start(), t, t.Size()))
	}
	b.typ = t
	return b
}

// Pointer returns the memory's address in this process. For device memory from
// Alloc that needs rank placement.
func (b Buffer) Pointer() (uintptr, error) {
	if err := b.usable(); err != nil {
		return 0, fmt.Errorf("ccl: pointer: %w", err)
	}
	if b.device && b.block != nil {
		if err := b.block.world.chosen.needsRank("a device pointer"); err != nil {
			return 0, b.block.world.describe("pointer", err)
		}
	}
	return uintptr(b.start()), nil
}

func (b *Buffer) start() uint64 {
	if b.device {
		return b.addr
	}
	return uint64(uintptr(b.host))
}

func (b *Buffer) bytes() []byte { return unsafe.Slice((*byte)(b.host), b.size) }

func (b *Buffer) usable() error {
	switch {
	case b.block != nil && b.block.err != nil:
		return b.block.err
	case b.block != nil && b.block.freed.Load():
		return invalidf("the buffer has been freed")
	case b.typ == 0:
		return invalidf("the buffer is the zero Buffer: make one with Slice or Alloc")
	}
	return nil
}

// Extent returns the addresses that the buffer covers, in any placement. They
// serve to tell whether two host buffers, or two device buffers, overlap.
func (b Buffer) Extent() (lo, hi uint64, err error) {
	return b.start(), b.start() + uint64(b.size), b.usable()
}
