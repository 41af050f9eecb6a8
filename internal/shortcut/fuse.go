package shortcut

import "github.com/gorun-hpc/gorun/plugins/backend"

// Fuser is a device session for which one call of C does the work of several Submits.
type Fuser interface {
	// SubmitFused submits op within its frame. If it declines, it has enqueued
	// some of the waits at most. An error is the session's, or backend.ErrCapturing.
	SubmitFused(op *backend.Op, frame *Frame) (taken bool, err error)
}

// Frame holds what comes before and after an operation in its stream.
type Frame struct {
	// With FollowsDefault, the stream first waits for DefaultEnd, newly recorded on the default stream.
	FollowsDefault bool
	DefaultEnd     backend.Event
	// It also waits for the first WaitCount of Waits.
	WaitCount int
	Waits     [2]backend.Event
	// End is recorded after the operation.
	End backend.Event
}
