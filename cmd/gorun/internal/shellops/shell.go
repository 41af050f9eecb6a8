// Package shellops is what gorun's subcommands do inside a rank: collectives over
// standard input and output, and the job's key-value store.
package shellops

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// exitFailed is the exit code of an operation that the job refused.
const exitFailed = 1

// Options apply to every operation.
type Options struct {
	// Local limits the operation to the ranks of this node.
	Local bool
	// Timeout, if positive, bounds each wait for other ranks.
	Timeout time.Duration
}

// Rank is one command's connection to its job. Its errors are [*job.Error] values.
type Rank struct {
	Options
	client *agentapi.Client
	rank   int
	// index and size describe the rank's place among those who take part.
	index, size int
}

// Connect reaches the job that getenv describes.
func Connect(ctx context.Context, getenv func(string) string, options Options) (*Rank, error) {
	if getenv(env.VarSocket) == "" {
		return nil, job.Usagef("not inside a job (%s is not set): "+
			"call it from a script that gorun starts, as in gorun -np 4 ./script.sh", env.VarSocket)
	}
	place, err := env.Read(getenv)
	if err != nil {
		return nil, job.Usagef("%w", err)
	}
	client, err := agentapi.Dial(ctx, place.Socket, nil)
	if err != nil {
		return nil, job.Errorf(job.ExitInternal, "%w", err)
	}
	r := &Rank{Options: options, client: client, rank: place.Rank, index: place.Rank, size: place.Size}
	if options.Local {
		r.index, r.size = place.LocalRank, place.LocalSize
	}
	return r, nil
}

// Close ends the connection.
func (r *Rank) Close() error { return r.client.Close() }

func (r *Rank) call(ctx context.Context, request wire.Frame, payload []byte, result any) ([]byte, error) {
	reply, err := r.client.Call(ctx, request, payload, result)
	if err == nil {
		return reply.Payload, nil
	}
	code := job.ExitInternal
	if refusal, ok := errors.AsType[*agentapi.Error](err); ok {
		if code = exitFailed; refusal.TimedOut {
			code = job.ExitTimeout
		}
	}
	return nil, job.Errorf(code, "%w", err)
}

// meet returns every member's part, and the indexes of those who have more to give.
func (r *Rank) meet(ctx context.Context, operation string, part []byte, more bool) ([][]byte, map[int]bool, error) {
	var met agentapi.Met
	request := agentapi.Meet{Rank: r.rank, Operation: operation, Local: r.Local, More: more, Timeout: r.Timeout}
	joined, err := r.call(ctx, agentapi.TypeMeet.Frame(request), part, &met)
	if err != nil {
		return nil, nil, err
	}
	hasMore, unfinished := map[int]bool{}, map[int]bool{}
	for _, rank := range met.More {
		hasMore[rank] = true
	}
	for i, rank := range met.Members {
		unfinished[i] = hasMore[rank]
	}
	parts, err := r.split(joined, met.Sizes)
	return parts, unfinished, err
}

func (r *Rank) split(joined []byte, sizes []int) ([][]byte, error) {
	parts, err := agentapi.SplitParts(joined, sizes)
	if err == nil && len(parts) != r.size {
		err = fmt.Errorf("%d ranks took part, but the variables say %d: "+
			"pass the GORUN_* variables on unchanged", len(parts), r.size)
	}
	return parts, err
}

// Barrier returns once every rank has called it.
func (r *Rank) Barrier(ctx context.Context) error {
	_, _, err := r.meet(ctx, "barrier", nil, false)
	return err
}

// KV does one of package agentapi's actions on the key-value store.
func (r *Rank) KV(ctx context.Context, action, key, value string) ([]byte, error) {
	request := agentapi.KV{Rank: r.rank, Action: action, Key: []byte(key), Local: r.Local, Timeout: r.Timeout}
	return r.call(ctx, agentapi.TypeKV.Frame(request), []byte(value), nil)
}
