package proxy_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// echo does each operation at once, and gives kinds the meanings below.
type echo struct{ synchronous bool }

const (
	// describeOp writes the operation as JSON to Dst.
	describeOp = backend.AllToAllV
	// block sets Dst's second word, and returns once its first is not 0.
	block = backend.Barrier
	// blame fails with Root as the culprit.
	blame  = backend.Reduce
	refuse = backend.Gather
	crash  = backend.Scatter
)

func (e echo) Describe() backend.Description {
	d := backend.Description{Name: "queued", Synchronous: e.synchronous, HostMemory: true,
		Capabilities: []backend.Capability{{Kind: backend.Batch}, {Kind: backend.Import}}}
	if e.synchronous {
		d.Name = "echo"
	}
	return d
}

func (echo) Probe(context.Context, map[string]string) backend.Status {
	return backend.Status{Ready: true}
}

func (echo) Open(context.Context, backend.Config) (backend.Session, error) {
	s := &echoSession{}
	s.ctx, s.abort = context.WithCancelCause(context.Background())
	return s, nil
}

type echoSession struct {
	ctx   context.Context
	abort context.CancelCauseFunc
}

func word(b backend.Buffer, index int) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&b.Host[4*index]))
}

func describe(op backend.Op) []byte {
	op.Dst.Host = nil
	return must(json.Marshal([]any{op.Kind, op.Stream, op.Comm, op.Seq, op.Type, op.Reduction, op.Root, op.Dst, op.Src,
		op.Count, op.Counts, op.SrcCounts, op.Transfers, op.Value, op.Handle}))
}

func (s *echoSession) Submit(op *backend.Op) error {
	switch op.Kind {
	case backend.Copy:
		copy(op.Dst.Host, op.Src.Host)
	case describeOp:
		copy(op.Dst.Host, describe(*op))
	case block:
		for word(op.Dst, 1).Store(1); word(op.Dst, 0).Load() == 0; {
			select {
			case <-op.Cancel:
				return errors.New("given up")
			case <-s.ctx.Done():
				return context.Cause(s.ctx)
			case <-time.After(5 * time.Millisecond):
			}
		}
	case blame:
		return fmt.Errorf("reduce: %w", &backend.RankError{Message: "a peer has left", Culprit: op.Root})
	case refuse:
		return fmt.Errorf("%w: not today", backend.ErrRefused)
	case crash:
		panic("a vendor's bug")
	}
	return nil
}

func (s *echoSession) Join(ctx context.Context, group backend.Group) (backend.Comm, error) {
	if len(group.Members) > 1 {
		<-ctx.Done()
		return 0, ctx.Err()
	}
	return backend.Comm(group.ID), nil
}

func (*echoSession) Alloc(int) (uint64, error)                              { return 0, errors.New("out of memory") }
func (*echoSession) Free(uint64) error                                      { return nil }
func (*echoSession) NewStream(backend.StreamConfig) (backend.Stream, error) { return 0, nil }
func (*echoSession) NewEvent() (backend.Event, error)                       { return 0, nil }
func (*echoSession) Poll(backend.Event) (bool, error)                       { return true, nil }
func (*echoSession) Leave(backend.Comm) error                               { return nil }
func (s *echoSession) Abort(cause error)                                    { s.abort(cause) }
func (*echoSession) Close() error                                           { return nil }
