package nodeset

import (
	"context"
	"errors"
	"time"
)

// Reasons for which the coordinator of a [Durable] fleet leaves the job to another.
var (
	// ErrDeposed allows the node to join the job again.
	ErrDeposed = errors.New("this node has stopped coordinating the job")
	// ErrUnfit does not.
	ErrUnfit = errors.New("this node has failed its health check, and leaves the job to the others")
)

// Durable is a [Fleet] whose job outlives its coordinator. Its Form may fail with [ErrDeposed] or [ErrUnfit].
// Unless End has been called, closing the fleet leaves the job to the other nodes.
type Durable interface {
	// Past returns what an earlier coordinator of this job has saved, or nil, and when that one was last heard.
	// None of its ranks is left.
	Past() (state []byte, lastHeard time.Time)
	// Save stores the state for the next coordinator. It must succeed between a Form and the start of ranks on those
	// nodes. It waits out a store that is down, and fails with ErrDeposed or the context's cause.
	Save(ctx context.Context, state []byte) error
	// End stores the job's result likewise, so that no node carries on.
	End(ctx context.Context, result error) error
	// Deposed returns ErrDeposed with its reason once another node may be coordinating, and nil until then.
	Deposed() error
}
