package intranode

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

// claim starts to take the cache lines of size bytes from other cores, so that writing them later does not stall.
//
//go:noescape
func claim(line unsafe.Pointer, size int)

// fetch starts to read the cache lines of size bytes, all at once.
//
//go:noescape
func fetch(line unsafe.Pointer, size int)

// pause belongs in a spin loop, which the processor otherwise leaves slowly.
func pause()

//go:noescape
func moveString(dst, src *byte, size int)

// move is copy for slices that do not overlap. The string instruction overwrites
// whole cache lines without first fetching them from the core that read them
// last, which is several times faster between distant cores. The runtime avoids
// it on AMD processors, some of which are slow at it when the alignments differ.
// For the largest sizes, the runtime writes past the caches.
func move(dst, src []byte) int {
	const alignment, stretch = 32, 1 << 20
	size := min(len(dst), len(src))
	if size < leastMove || size >= uncachedFrom || !cpu.X86.HasERMS ||
		(uintptr(unsafe.Pointer(&dst[0]))^uintptr(unsafe.Pointer(&src[0])))%alignment != 0 {
		return copy(dst, src)
	}
	// The runtime cannot stop a goroutine in assembly, so go a stretch at a time.
	for offset := 0; offset < size; offset += stretch {
		moveString(&dst[offset], &src[offset], min(size-offset, stretch))
	}
	return size
}
