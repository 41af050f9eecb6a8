package reduce

import (
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Copier copies past the processor's caches, where that is possible. It holds a kernel's arguments, so that they need
// no allocation.
type Copier struct{ dsts, srcs [1][]byte }

// Copy fills dst from the start of src. They must not overlap.
func (c *Copier) Copy(dst, src []byte) {
	const line = 64
	src = src[:len(dst)]
	done := copy(dst, src[:min(int(-uintptr(unsafe.Pointer(unsafe.SliceData(dst)))%line), len(src))])
	sumOfOne := Whole(backend.Uint8, backend.Sum, 1)
	sumOfOne.Uncached, c.dsts[0], c.srcs[0] = true, dst[done:], src[done:]
	done += sumOfOne.runVector(c.dsts[:], c.srcs[:], len(dst)-done)
	copy(dst[done:], src[done:])
	*c = Copier{}
}
