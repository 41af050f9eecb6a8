//go:build !amd64

package release

import "sync/atomic"

func store(word *atomic.Uint64, value uint64) { word.Store(value) }
