package ccl

import (
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// The kinds of error, for [errors.Is].
var (
	// ErrInvalid marks bad arguments. Nothing was started.
	ErrInvalid = errors.New("invalid argument")
	// ErrRefused marks what this backend or placement cannot do. Nothing was started.
	ErrRefused = backend.ErrRefused
	// ErrAborted marks a failure that has made the communicator unusable.
	ErrAborted = errors.New("the communicator is aborted")
	// ErrClosed marks the use of a closed communicator.
	ErrClosed = errors.New("the communicator is closed")
)

// Culprit returns the world rank whose failure, departure or abort caused err.
func Culprit(err error) (rank int, ok bool) {
	if cause, ok := errors.AsType[*backend.RankError](err); ok && cause.Culprit != backend.NoRank {
		return cause.Culprit, true
	}
	return 0, false
}

// kindError gives an error a kind without adding to its text.
type kindError struct {
	error
	kind error
}

func (e kindError) Unwrap() []error { return []error{e.error, e.kind} }

func invalidf(format string, args ...any) error {
	return kindError{fmt.Errorf(format, args...), ErrInvalid}
}

func refusedf(format string, args ...any) error {
	return kindError{fmt.Errorf(format, args...), ErrRefused}
}

// describe puts the call and the rank in front of err, unless that is nil.
func (w *world) describe(call string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("ccl: %s on rank %d: %w", call, w.member.Env.Rank, err)
}
