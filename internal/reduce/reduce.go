// Package reduce combines arrays in host memory, element by element.
//
// Inputs are combined from first to last. Integers wrap around, and 16-bit
// floats accumulate in float32 and are rounded once, to nearest even. Min and
// Max return NaN if any input is NaN, and order -0 before +0. Every NaN in a
// result is the positive quiet NaN without payload. So the bits of a result
// depend on neither the processor nor the element's position.
package reduce

import (
	"math"
	"math/bits"
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Kernel is one reduction from one type to another.
type Kernel struct {
	form
	divisor int
	// Uncached asks that results be written past the processor's caches where
	// that is possible. It pays for outputs that would not fit in them.
	Uncached bool
}

// form is a struct of its own so that Kernel has few enough fields to stay in registers.
type form struct {
	in, out   backend.Type
	reduction backend.Reduction // never Avg, which is Sum with a divisor
}

// Combine sets dst to the reduction of srcs, which are as long as dst. dst may be one of them.
func Combine(t backend.Type, r backend.Reduction, dst []byte, srcs [][]byte) {
	Whole(t, r, len(srcs)).Run([][]byte{dst}, srcs)
}

// Whole returns the kernel that combines the elements of all ranks in one step.
func Whole(t backend.Type, r backend.Reduction, ranks int) Kernel {
	return newKernel(t, t, r, ranks)
}

// Partial returns the kernel that combines some ranks' elements into [Accumulator] elements.
func Partial(t backend.Type, r backend.Reduction) Kernel {
	return newKernel(t, Accumulator(t), r, 1)
}

// Final returns the kernel that combines results of [Partial], which together
// cover that many ranks, into elements of type t.
func Final(t backend.Type, r backend.Reduction, ranks int) Kernel {
	return newKernel(Accumulator(t), t, r, ranks)
}

// Accumulator returns the type in which elements of type t are combined.
func Accumulator(t backend.Type) backend.Type {
	if t == backend.Float16 || t == backend.BFloat16 {
		return backend.Float32
	}
	return t
}

func newKernel(in, out backend.Type, r backend.Reduction, ranks int) Kernel {
	if r == backend.Avg {
		return Kernel{form: form{in, out, backend.Sum}, divisor: ranks}
	}
	return Kernel{form: form{in, out, r}, divisor: 1}
}

// Run writes the reduction of srcs to each of dsts. There is at least one of
// each. All hold as many elements as srcs[0] and are aligned to their element
// size. An output may be the same memory as an input of the same type, but must
// not overlap one otherwise. Run does not allocate.
func (k Kernel) Run(dsts, srcs [][]byte) {
	count, inSize, outSize := k.Elements(len(srcs[0])), k.in.Size(), k.out.Size()
	for _, src := range srcs {
		_ = src[: count*inSize : len(src)]
	}
	for _, dst := range dsts {
		_ = dst[: count*outSize : len(dst)]
	}
	k.RunUnchecked(dsts, srcs, count)
}

// Elements returns the number of elements in that many bytes of input.
func (k *Kernel) Elements(size int) int { return size >> bits.TrailingZeros(uint(k.in.Size())) }

// RunUnchecked is Run on count elements, for a caller that knows them to fit.
func (k *Kernel) RunUnchecked(dsts, srcs [][]byte, count int) {
	if count <= few && len(dsts) == 1 && k.divisor == 1 && k.in == k.out {
		// These are the types that counters and losses have.
		switch dst := unsafe.Pointer(unsafe.SliceData(dsts[0])); k.in {
		case backend.Float32:
			oneByOne(k.reduction, dst, srcs, count, math.Float32frombits(nanFloat32))
			return
		case backend.Float64:
			oneByOne(k.reduction, dst, srcs, count, math.Float64frombits(nanFloat64))
			return
		case backend.Int32:
			oneByOne[int32](k.reduction, dst, srcs, count, 0)
			return
		case backend.Int64:
			oneByOne[int64](k.reduction, dst, srcs, count, 0)
			return
		}
	}
	if done := k.runVector(dsts, srcs, count); done < count {
		k.runPlain(dsts, srcs, done, count)
	}
}
