package reduce

import (
	"math"
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// block is the number of elements that the plain code accumulates at a time.
const block = 32

type (
	integer interface {
		int8 | uint8 | int32 | uint32 | int64 | uint64
	}
	number interface{ integer | float32 | float64 }
)

// runPlain is Run in plain Go, for the elements from lo up to hi.
func (k *Kernel) runPlain(dsts, srcs [][]byte, lo, hi int) {
	for ; lo < hi; lo += block {
		n := min(block, hi-lo)
		switch Accumulator(k.in) {
		case backend.Int8:
			integerBlock[int8](k, dsts, srcs, lo, n)
		case backend.Uint8:
			integerBlock[uint8](k, dsts, srcs, lo, n)
		case backend.Int32:
			integerBlock[int32](k, dsts, srcs, lo, n)
		case backend.Uint32:
			integerBlock[uint32](k, dsts, srcs, lo, n)
		case backend.Int64:
			integerBlock[int64](k, dsts, srcs, lo, n)
		case backend.Uint64:
			integerBlock[uint64](k, dsts, srcs, lo, n)
		case backend.Float32:
			k.float32Block(dsts, srcs, lo, n)
		case backend.Float64:
			k.float64Block(dsts, srcs, lo, n)
		}
	}
}

func integerBlock[T integer](k *Kernel, dsts, srcs [][]byte, lo, n int) {
	var space [block]T
	acc := space[:n]
	gather(k.reduction, acc, srcs, lo)
	if k.divisor != 1 {
		for i, sum := range acc {
			// The divisor need not fit in T.
			if sum < 0 {
				acc[i] = T(int64(sum) / int64(k.divisor))
			} else {
				acc[i] = T(uint64(sum) / uint64(k.divisor))
			}
		}
	}
	store(dsts, lo, acc)
}

func (k *Kernel) float64Block(dsts, srcs [][]byte, lo, n int) {
	var space [block]float64
	acc := space[:n]
	gather(k.reduction, acc, srcs, lo)
	finish(acc, k.divisor, math.Float64frombits(nanFloat64))
	store(dsts, lo, acc)
}

func (k *Kernel) float32Block(dsts, srcs [][]byte, lo, n int) {
	var space [block]float32
	acc := space[:n]
	if k.in == backend.Float32 {
		gather(k.reduction, acc, srcs, lo)
	} else {
		var wide [block]float32
		widen(k.in, acc, elements[uint16](srcs[0], lo, n))
		for _, src := range srcs[1:] {
			widen(k.in, wide[:n], elements[uint16](src, lo, n))
			fold(k.reduction, acc, wide[:n])
		}
	}
	finish(acc, k.divisor, math.Float32frombits(nanFloat32))
	if k.out == backend.Float32 {
		store(dsts, lo, acc)
		return
	}
	var narrow [block]uint16
	for i, f := range acc {
		if k.out == backend.Float16 {
			narrow[i] = ToFloat16(f)
		} else {
			narrow[i] = ToBFloat16(f)
		}
	}
	store(dsts, lo, narrow[:n])
}

func widen(t backend.Type, dst []float32, src []uint16) {
	for i, h := range src {
		if t == backend.Float16 {
			dst[i] = FromFloat16(h)
		} else {
			dst[i] = FromBFloat16(h)
		}
	}
}

// gather sets acc to the reduction of the inputs' elements from lo.
func gather[T number](r backend.Reduction, acc []T, srcs [][]byte, lo int) {
	copy(acc, elements[T](srcs[0], lo, len(acc)))
	for _, src := range srcs[1:] {
		fold(r, acc, elements[T](src, lo, len(acc)))
	}
}

func fold[T number](r backend.Reduction, acc, src []T) {
	acc = acc[:len(src)]
	switch r {
	case backend.Sum:
		for i, x := range src {
			acc[i] += x
		}
	case backend.Prod:
		for i, x := range src {
			acc[i] *= x
		}
	case backend.Min:
		for i, x := range src {
			acc[i] = min(acc[i], x)
		}
	case backend.Max:
		for i, x := range src {
			acc[i] = max(acc[i], x)
		}
	}
}

func finish[T float32 | float64](acc []T, divisor int, nan T) {
	for i, x := range acc {
		if x != x {
			acc[i] = nan
		} else if divisor != 1 {
			acc[i] = x / T(divisor)
		}
	}
}

func store[T number | uint16](dsts [][]byte, lo int, values []T) {
	for _, dst := range dsts {
		copy(elements[T](dst, lo, len(values)), values)
	}
}

// elements returns n elements of memory, from element lo.
func elements[T number | uint16](memory []byte, lo, n int) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(&memory[lo*int(unsafe.Sizeof(element))])), n)
}

// few is the count up to which setting up blocks or vectors would take longer than the arithmetic.
const few = 4

// oneByOne reduces an element at a time. It checks no bounds.
func oneByOne[T number](r backend.Reduction, dst unsafe.Pointer, srcs [][]byte, count int, nan T) {
	first, rest, size := unsafe.Pointer(unsafe.SliceData(srcs[0])), srcs[1:], int(unsafe.Sizeof(nan))
	for offset := 0; offset < count*size; offset += size {
		acc := *(*T)(unsafe.Add(first, offset))
		for i := range rest {
			switch x := *(*T)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(rest[i])), offset)); r {
			case backend.Sum:
				acc += x
			case backend.Prod:
				acc *= x
			case backend.Min:
				acc = min(acc, x)
			default:
				acc = max(acc, x)
			}
		}
		if acc != acc {
			acc = nan
		}
		*(*T)(unsafe.Add(dst, offset)) = acc
	}
}
