package output

import (
	"sync"
)

// A window is how many bytes of one stream may be under way. Since senders keep
// to it, output never stands in the way of signals and heartbeats on the same link.
const (
	leastWindow = 256 << 10
	// allWindows is shared out among the nodes, so that a job on few moves more at a time.
	allWindows = 2 << 20
)

// Window is a sender's count of the bytes that have yet to be acknowledged.
type Window struct {
	mu      sync.Mutex
	changed sync.Cond
	used    int
	size    int
}

// Fit sizes the window for a job of that many nodes.
func (w *Window) Fit(nodes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.size = allWindows / nodes
}

// Take waits until the window has room, then counts size bytes against it.
func (w *Window) Take(size int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changed.L = &w.mu
	for w.used >= max(w.size, leastWindow) {
		w.changed.Wait()
	}
	w.used += size
}

// Full reports whether Take would wait.
func (w *Window) Full() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.used >= max(w.size, leastWindow)
}

// Return acknowledges size bytes.
func (w *Window) Return(size int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.used -= size
	w.changed.Broadcast()
}
