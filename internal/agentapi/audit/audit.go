// Package audit finds ranks that disagree on an operation which a vendor's library
// has completed, and so given a wrong result.
//
// Each rank keeps a [Log] of the calls that succeeded, and sends it off every few
// seconds and when a communicator closes. The coordinator's [Auditor] compares them.
// No rank waits for that. A mismatch that hangs is the watchdog's to find.
package audit

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/oplog"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Call is what a rank passed to a collective, or to one transfer.
type Call struct {
	// Record has neither Seq nor Stream.
	oplog.Record
	// Channel is the ID of the backend's communicator, which several of the program's may share.
	Channel uint64
	// Members is how many ranks take part.
	Members int
	// Layout stands for what else must be equal: an uneven collective's counts,
	// or how many transfers of other operations went before a transfer.
	Layout uint64
}

// Entry lists the times that a rank made one call.
type Entry struct {
	Call
	// Numbers count the channel's collectives, or its transfers from one rank to another.
	Numbers []uint64
	// Balances holds the [Balance] of each, for AllToAllV.
	Balances []uint64 `json:",omitempty"`
}

// mix is a hash that is the same in every process, and in which differences do not cancel.
func mix(a, b int) uint64 { return rand.NewPCG(uint64(a), uint64(b)).Uint64() }

// Layout digests the counts of an uneven collective.
func Layout(counts []int) (digest uint64) {
	for rank, count := range counts {
		digest += mix(rank, count)
	}
	return digest
}

// Balance digests a rank's counts in an AllToAllV. The members' balances add up
// to 0 if each expects from the others what they send it.
func Balance(rank int, sent, received []int) (balance uint64) {
	for peer := range sent {
		balance += mix(rank<<32|peer, sent[peer]) - mix(peer<<32|rank, received[peer])
	}
	return balance
}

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
