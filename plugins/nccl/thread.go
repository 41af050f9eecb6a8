//go:build cgo

package nccl

import "runtime"

// anyThreadSince is the first release whose non-blocking communicators may be called from any thread.
// Earlier ones keep a call's background job in the state of the calling thread until that communicator's
// next call, and crash if the thread calls another communicator first (NVIDIA/nccl issue 1605).
const anyThreadSince = 22700

// thread makes all calls for one communicator of such a release. A nil thread makes them in the caller.
type thread chan func()

func startThread() thread {
	t := make(thread)
	go func() {
		runtime.LockOSThread() // never unlocked, so what NCCL leaves in the thread ends with it
		for call := range t {
			call()
		}
	}()
	return t
}

// run returns when the call has.
func (t thread) run(call func()) {
	if t == nil {
		call()
		return
	}
	done := make(chan struct{})
	t <- func() {
		defer close(done)
		call()
	}
	<-done
}

func (t thread) stop() {
	if t != nil {
		close(t)
	}
}
