package sdma

// Streams wait on flags that only peers set, so an abort has to set them all.
// That lets the peers' streams through too, with wrong data, and so the alarm
// tells the peers first.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// alarm passes the cause of an abort between ranks. A nil alarm is silent.
type alarm struct {
	rank    int
	explain sync.Once

	mu      sync.RWMutex
	records []alarmRecord
	unmap   func()
}

// alarmRecord is one rank's part of the shared memory.
type alarmRecord struct {
	// raisedBy is 1 + the first rank that gave up on work with this one.
	raisedBy atomic.Int32
	// culprit and cause say why this rank gave up.
	culprit int32
	cause   [1016]byte
}

func openAlarm(ctx context.Context, config backend.Config) (*alarm, error) {
	records, unmap, err := mapRecords[alarmRecord](ctx, config.Host, "alarm", config.Size)
	if err != nil {
		return nil, err
	}
	return &alarm{rank: config.Rank, records: records, unmap: unmap}, nil
}

func (a *alarm) raise(ranks []int, cause error) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	if a.records == nil {
		return
	}
	a.explain.Do(func() {
		own := &a.records[a.rank]
		own.culprit = int32(a.rank)
		if blamed, ok := errors.AsType[*backend.RankError](cause); ok && blamed.Culprit != backend.NoRank {
			own.culprit = int32(blamed.Culprit)
		}
		copy(own.cause[:], cause.Error())
	})
	for _, rank := range ranks {
		if rank != a.rank {
			a.records[rank].raisedBy.CompareAndSwap(0, int32(a.rank+1))
		}
	}
}

// heard returns the cause that a peer raised, or nil.
func (a *alarm) heard() error {
	if a == nil {
		return nil
	}
	a.mu.RLock()
	defer a.mu.RUnlock()
	if a.records == nil {
		return nil
	}
	rank := a.records[a.rank].raisedBy.Load() - 1
	if rank < 0 {
		return nil
	}
	record := &a.records[rank]
	return &backend.RankError{
		Message: fmt.Sprintf("rank %d left an operation unfinished: %s",
			rank, bytes.TrimRight(record.cause[:], "\x00")),
		Culprit: int(record.culprit),
	}
}

func (a *alarm) close() {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.records = nil
	a.unmap()
}

// laneSet holds the lanes that are mapped.
type laneSet struct {
	mu        sync.Mutex
	lanes     []*lane
	releasing sync.Once
	stopped   atomic.Bool
}

func (set *laneSet) add(l *lane) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.lanes = append(set.lanes, l)
}

func (set *laneSet) remove(l *lane) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.lanes = slices.DeleteFunc(set.lanes, func(other *lane) bool { return other == l })
}

// idle reports whether this rank has finished its part of every exchange.
func (set *laneSet) idle() bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	return !slices.ContainsFunc(set.lanes, (*lane).pending)
}

// startReleasing keeps setting the flags of pending lanes, after a call to warn
// with their members. Once is not enough: streams overwrite flags as they drain.
func (set *laneSet) startReleasing(warn func(members []int)) {
	set.releasing.Do(func() {
		set.release(warn)
		go func() {
			for !set.stopped.Load() {
				if set.release(warn) {
					time.Sleep(20 * time.Microsecond)
				} else {
					time.Sleep(2 * time.Millisecond)
				}
			}
		}()
	})
}

func (set *laneSet) release(warn func(members []int)) (found bool) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, l := range set.lanes {
		if l.pending() {
			warn(l.team.members)
			l.releaseFlags()
			found = true
		}
	}
	return found
}
