package output

import (
	"slices"
	"sync"
	"time"
)

// So much of a rank's output is kept: enough for a prompt, and more once somebody follows it.
const keptUnfollowed, keptFollowed = 2 << 10, 1 << 20

// Recent holds the latest bytes of both of a rank's streams. It never makes the rank wait for a follower.
type Recent struct {
	mu sync.Mutex
	// data begins at offset.
	data   []byte
	offset int64
	// grown is closed when data comes. It is nil until somebody follows.
	grown chan struct{}
}

func (r *Recent) feed(data []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kept, end := keptUnfollowed, r.offset+int64(len(r.data)+len(data))
	if r.grown != nil {
		close(r.grown)
		kept, r.grown = keptFollowed, make(chan struct{})
	}
	if len(data) >= kept {
		r.data, data = r.data[:0], data[len(data)-kept:]
	} else if size := len(r.data) + len(data); size > 2*kept { // so that it is seldom moved
		r.data = slices.Delete(r.data, 0, size-kept)
	}
	r.data = append(r.data, data...)
	r.offset = end - int64(len(r.data))
}

func (r *Recent) flush() {}

// Since returns what is kept from an offset on, and where that begins. If there is nothing, it waits up to timeout.
func (r *Recent) Since(offset int64, timeout time.Duration) (data []byte, from int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.grown == nil {
		r.grown = make(chan struct{})
	}
	if grown := r.grown; offset >= r.offset+int64(len(r.data)) {
		r.mu.Unlock()
		select {
		case <-grown:
		case <-time.After(timeout):
		}
		r.mu.Lock()
	}
	skipped := min(max(offset-r.offset, 0), int64(len(r.data)))
	return slices.Clone(r.data[skipped:]), r.offset + skipped
}
