package reduce

import (
	"math"
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// few is the count up to which setting up blocks or vectors would take longer than the arithmetic.
const few = 4

// runFew is Run an element at a time, for the types that counters and losses
// have. It reports whether k is one of those. Run has checked the bounds.
func (k *Kernel) runFew(dsts, srcs [][]byte, count int) bool {
	switch {
	case k.in != k.out || k.divisor != 1:
		return false
	case k.in == backend.Float32:
		oneByOne(k.reduction, dsts, srcs, count, math.Float32frombits(nanFloat32))
	case k.in == backend.Float64:
		oneByOne(k.reduction, dsts, srcs, count, math.Float64frombits(nanFloat64))
	case k.in == backend.Int32:
		oneByOne[int32](k.reduction, dsts, srcs, count, 0)
	case k.in == backend.Int64:
		oneByOne[int64](k.reduction, dsts, srcs, count, 0)
	default:
		return false
	}
	return true
}

func oneByOne[T number](r backend.Reduction, dsts, srcs [][]byte, count int, nan T) {
	size := int(unsafe.Sizeof(nan))
	for offset := 0; offset < count*size; offset += size {
		acc := *(*T)(unsafe.Pointer(&srcs[0][offset]))
		for _, src := range srcs[1:] {
			switch x := *(*T)(unsafe.Pointer(&src[offset])); r {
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
		for _, dst := range dsts {
			*(*T)(unsafe.Pointer(&dst[offset])) = acc
		}
	}
}
