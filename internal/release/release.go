// Package release has the store that package sync/atomic lacks: one that follows
// all earlier reads and writes, but lets later reads pass it. On amd64 that
// saves a locked instruction.
package release

import "sync/atomic"

// Store sets a word of memory that is shared with other processes. It is not
// enough before ipc.Doorbell.Ring, which must see sleepers that missed the store.
func Store(word *atomic.Uint64, value uint64) { store(word, value) }
