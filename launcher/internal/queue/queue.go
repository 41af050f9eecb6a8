// Package queue hands work to one goroutine without ever blocking the giver.
package queue

import (
	"sync"
	"time"
)

// Queue passes items to a handler, in order. Its users bound its length.
type Queue[T any] struct {
	handle func(T)

	mu    sync.Mutex
	items []T
	idle  chan struct{} // nil while there is no work
	wake  chan struct{} // nil while there is no goroutine
}

// New returns an empty queue. It needs no closing: its goroutine ends soon after its work does.
func New[T any](handle func(T)) *Queue[T] { return &Queue[T]{handle: handle} }

// Put appends an item.
func (q *Queue[T]) Put(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items = append(q.items, item)
	if q.idle != nil {
		return
	}
	q.idle = make(chan struct{})
	if q.wake == nil {
		q.wake = make(chan struct{}, 1)
		go q.serve(q.wake)
	}
	q.wake <- struct{}{}
}

// serve stays for a while, since a new goroutine would have to grow its stack again.
func (q *Queue[T]) serve(wake chan struct{}) {
	for ticks := time.Tick(10 * time.Second); ; {
		select {
		case <-wake:
			q.work()
		case <-ticks:
			if q.retire() {
				return
			}
		}
	}
}

func (q *Queue[T]) retire() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.idle == nil {
		q.wake = nil
	}
	return q.wake == nil
}

func (q *Queue[T]) work() {
	for {
		q.mu.Lock()
		items := q.items
		if q.items = nil; len(items) == 0 {
			close(q.idle)
			q.idle = nil
			q.mu.Unlock()
			return
		}
		q.mu.Unlock()
		for _, item := range items {
			q.handle(item)
		}
	}
}

// Idle returns a channel that is closed once the queue has run empty.
func (q *Queue[T]) Idle() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.idle != nil {
		return q.idle
	}
	closed := make(chan struct{})
	close(closed)
	return closed
}
