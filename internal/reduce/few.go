package reduce

import (
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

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
