//go:build !amd64 || race

package release

import "sync/atomic"

func store(word *atomic.Uint64, value uint64) { word.Swap(value) }
