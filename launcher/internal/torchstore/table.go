package torchstore

import (
	"slices"
	"strconv"
	"strings"
	"sync"
)

// table holds the store's contents. Values and queues have separate keys, but a wait is for either.
type table struct {
	// mu is held by the caller of each method in this file.
	mu     sync.Mutex
	values map[string]string
	// queues holds none that is empty.
	queues  map[string][]string
	waiters map[string][]*waiter
}

// waiter is a client's wait. ready is closed when none of its keys is missing.
type waiter struct {
	keys    []string
	missing int
	ready   chan struct{}
}

func newTable() *table {
	return &table{values: map[string]string{}, queues: map[string][]string{}, waiters: map[string][]*waiter{}}
}

func (t *table) set(key, value string) {
	t.values[key] = value
	t.wakeAll(key)
}

// compareAndSet returns the key's value afterwards or, as torch does for a missing key, the expected one.
func (t *table) compareAndSet(key, expected, desired string) string {
	value, found := t.values[key]
	switch {
	case value == expected:
		t.set(key, desired)
		return desired
	case found:
		return value
	}
	return expected
}

// add adds to a counter, which is kept in decimal, and wakes nobody.
func (t *table) add(key string, n int64) (int64, error) {
	if text, found := t.values[key]; found {
		old, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		if err != nil {
			return 0, err
		}
		n += old
	}
	t.values[key] = strconv.FormatInt(n, 10)
	return n, nil
}

// remove returns how many values it has removed.
func (t *table) remove(key string) int64 {
	before := len(t.values)
	delete(t.values, key)
	return int64(before - len(t.values))
}

func (t *table) push(key, value string) {
	t.queues[key] = append(t.queues[key], value)
	t.wake(key, 1)
}

// pop returns a queue's length, and takes its first value if it has any.
func (t *table) pop(key string) (length int64, value string) {
	queue := t.queues[key]
	if len(queue) == 0 {
		return 0, ""
	}
	value, queue[0] = queue[0], ""
	t.queues[key] = queue[1:]
	if len(queue) == 1 {
		delete(t.queues, key)
	}
	return int64(len(queue)), value
}

// absent returns those of the keys that have neither a value nor a queue.
func (t *table) absent(keys []string) []string {
	return slices.DeleteFunc(keys, func(key string) bool {
		_, found := t.values[key]
		return found || t.queues[key] != nil
	})
}

// await returns a waiter for the next wake of each key.
func (t *table) await(keys ...string) *waiter {
	w := &waiter{keys: keys, missing: len(keys), ready: make(chan struct{})}
	for _, key := range keys {
		t.waiters[key] = append(t.waiters[key], w)
	}
	return w
}

// wake tells up to count of a key's waiters, the earliest first, that it has come.
func (t *table) wake(key string, count int) {
	waiters := t.waiters[key]
	count = min(count, len(waiters))
	for _, w := range waiters[:count] {
		if w.missing--; w.missing == 0 {
			close(w.ready)
		}
	}
	t.keepWaiters(key, waiters[count:])
}

func (t *table) wakeAll(key string) { t.wake(key, len(t.waiters[key])) }

func (t *table) cancel(w *waiter) {
	for _, key := range w.keys {
		t.keepWaiters(key, slices.DeleteFunc(t.waiters[key], func(other *waiter) bool { return other == w }))
	}
}

func (t *table) keepWaiters(key string, waiters []*waiter) {
	t.waiters[key] = waiters
	if len(waiters) == 0 {
		delete(t.waiters, key)
	}
}
