//go:build cgo

package hccl

import (
	"context"
	"runtime"
)

// thread makes a device's calls into HCCL, one at a time as HCCL demands. They
// may block until peers arrive and cannot be interrupted, so a caller that
// gives up leaves its call behind: a call must own all that it uses.
type thread struct {
	calls   chan func()
	stopped chan struct{}
}

func startThread() *thread {
	t := &thread{make(chan func()), make(chan struct{})}
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread and its device context end together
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

// run returns the call's result, or the cause of ctx if that ends first.
func (t *thread) run(ctx context.Context, call func() error) error {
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

// offer starts a call without waiting for it, if the thread is free.
func (t *thread) offer(call func()) {
	select {
	case t.calls <- call:
	default:
	}
}
