//go:build amd64 && !race

package release

import (
	"sync/atomic"
	"unsafe"
)

// The compiler moves no access across a call, and the processor moves none past a store.
//
//go:noinline
func store(word *atomic.Uint64, value uint64) { *(*uint64)(unsafe.Pointer(word)) = value }
