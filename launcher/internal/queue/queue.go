// Package queue hands work to one goroutine without ever blocking the giver, who may therefore hold a lock.
package queue

import "sync"

// Queue passes items to a handler, in order. Its users bound its length.
type Queue[T any] struct {
	handle func(T)

	mu    sync.Mutex
	items []T
	idle  chan struct{} // nil while there is no work
}

// New returns an empty queue. It needs no closing: it has a goroutine only while it has work.
func New[T any](handle func(T)) *Queue[T] { return &Queue[T]{handle: handle} }

// Put appends an item.
func (q *Queue[T]) Put(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items = append(q.items, item)
	if q.idle == nil {
		q.idle = make(chan struct{})
		go q.work()
	}
}

func (q *Queue[T]) work() {
	for {
		q.mu.Lock()
		items := q.items
		q.items = nil
		if len(items) == 0 {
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
