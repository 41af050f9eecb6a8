package basesession

import (
	"context"
	"runtime"
)

// Thread makes calls into a vendor library one at a time, on one thread of the system. They may block
// until peers arrive and cannot be interrupted, so a caller that gives up leaves its call behind: such a
// call must own all that it uses. A nil Thread makes the calls in the caller.
type Thread struct {
	calls   chan func()
	stopped chan struct{}
}

// StartThread returns a thread that runs until Stop.
func StartThread() *Thread {
	t := &Thread{make(chan func()), make(chan struct{})}
	go func() {
		runtime.LockOSThread() // never unlocked, so what the library leaves in the thread ends with it
		for {
			select {
			case call := <-t.calls:
				call()
			case <-t.stopped:
				return
			}
		}
	}()
	return t
}

// Run returns the call's result, or the cause of ctx if that ends first.
func (t *Thread) Run(ctx context.Context, call func() error) error {
	if t == nil {
		return call()
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	result := make(chan error, 1)
	select {
	case t.calls <- func() { result <- call() }:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Offer starts a call without waiting for it, if the thread is free.
func (t *Thread) Offer(call func()) {
	select {
	case t.calls <- call:
	default:
	}
}

// Stop ends the thread after its present call.
func (t *Thread) Stop() {
	if t != nil {
		close(t.stopped)
	}
}
