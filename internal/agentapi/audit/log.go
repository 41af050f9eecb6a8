package audit

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// A log is sent once it has so many calls, or once its first is so old.
const (
	maxCalls = 1 << 14
	maxAge   = 2 * time.Second
)

// Log collects one rank's calls. Its methods may be called concurrently.
type Log struct {
	// Send takes the entries to the [Auditor].
	Send func([]*Entry)

	mu      sync.Mutex
	entries map[Call]*Entry
	calls   int
	timer   *time.Timer
}

// Add notes a call that has succeeded.
func (l *Log) Add(call Call, number, balance uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.calls == 0 {
		l.entries, l.timer = map[Call]*Entry{}, time.AfterFunc(maxAge, l.Flush)
	}
	entry := l.entries[call]
	if entry == nil {
		entry = &Entry{Call: call}
		l.entries[call] = entry
	}
	entry.Numbers = append(entry.Numbers, number)
	if call.Kind == backend.AllToAllV {
		entry.Balances = append(entry.Balances, balance)
	}
	if l.calls++; l.calls == maxCalls {
		l.timer.Reset(0)
	}
}

// Flush returns once every call so far has been sent.
func (l *Log) Flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.calls > 0 {
		l.timer.Stop()
		l.Send(slices.Collect(maps.Values(l.entries)))
		l.entries, l.calls = nil, 0
	}
}
