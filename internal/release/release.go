// Package release has the store that package sync/atomic lacks: one that keeps
// its place among writes and follows earlier reads, but lets later reads pass
// it. On amd64 that saves a locked instruction.
package release

import "sync/atomic"

// Store sets a word that others read atomically. It is not enough before
// ipc.Doorbell.Ring, which must see the sleepers that missed the store.
func Store(word *atomic.Uint64, value uint64) { store(word, value) }
