package nccl

/*
#include "calls.h"

enum { FUSED_ALL_REDUCE, FUSED_REDUCE_SCATTER, FUSED_ALL_GATHER, FUSED_BROADCAST };

// The results of nccl_fused, besides NCCL's own.
enum { FUSED_DECLINED = -1, FUSED_UNRECORDED = -2 };

typedef struct {
	int kind, type, reduction, root, follows_default, wait_count;
	size_t count;
	nccl_handle src, dst, comm;
	gpu_handle stream, default_end, waits[2], end;
} fused_call;

static int fused_waits(const gpu_device *d, const fused_call *c) {
	int code = gpu_capturing_entered(d, c->stream);
	if (!code && c->follows_default)
		code = d->f.event_record(c->default_end, 0) ?: d->f.stream_wait_event(c->stream, c->default_end, 0);
	for (int i = 0; !code && i < c->wait_count; i++)
		code = d->f.stream_wait_event(c->stream, c->waits[i], 0);
	return code;
}

static int fused_collective(const nccl_table *f, const fused_call *c) {
	switch (c->kind) {
	case FUSED_ALL_REDUCE: return f->all_reduce(c->src, c->dst, c->count, c->type, c->reduction, c->comm, c->stream);
	case FUSED_REDUCE_SCATTER: return f->reduce_scatter(c->src, c->dst, c->count, c->type, c->reduction, c->comm, c->stream);
	case FUSED_ALL_GATHER: return f->all_gather(c->src, c->dst, c->count, c->type, c->comm, c->stream);
	default: return f->broadcast(c->dst, c->dst, c->count, c->type, c->root, c->comm, c->stream);
	}
}

// The table comes as a number, which spares cgo's search of it for Go pointers.
static int nccl_fused(uintptr_t table, const fused_call *c) {
	const nccl_table *f = (const nccl_table *)table;
	const gpu_device *d = f->device;
	gpu_thread before = gpu_enter(d);
	int code = gpu_result(d, fused_waits(d, c)) ? FUSED_DECLINED : fused_collective(f, c);
	if (!code && gpu_result(d, d->f.event_record(c->end, c->stream)))
		code = FUSED_UNRECORDED;
	gpu_leave(d, before);
	return code;
}
*/
import "C"

import (
	"context"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/shortcut"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// fusedCall is a communicator's argument to nccl_fused.
type fusedCall = C.fused_call

// SubmitFused implements shortcut.Fuser for the commonest collectives. It leaves
// captures, and every error but NCCL's own, to Submit.
func (s *session) SubmitFused(op *backend.Op, frame *shortcut.Frame) (taken bool, err error) {
	c := s.find(op.Comm)
	if c == nil || c.thread != nil {
		return false, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	call := &c.fused
	switch op.Kind {
	case backend.AllReduce, backend.ReduceScatter:
		call.kind, call.count, call._type, call.reduction = C.FUSED_ALL_REDUCE, C.size_t(op.Count), types[op.Type], reductions[op.Reduction]
		if op.Kind == backend.ReduceScatter {
			call.kind = C.FUSED_REDUCE_SCATTER
		}
	case backend.AllGather:
		call.kind, call.count, call._type = C.FUSED_ALL_GATHER, C.size_t(op.Src.Size), bytes
	case backend.Broadcast:
		call.kind, call.count, call._type, call.root = C.FUSED_BROADCAST, C.size_t(op.Dst.Size), bytes, C.int(op.Root)
	default:
		return false, nil
	}
	if s.Err() != nil {
		return false, nil //nolint:nilerr // Submit returns it
	}
	call.src, call.dst, call.comm, call.stream = C.nccl_handle(op.Src.Addr), C.nccl_handle(op.Dst.Addr), c.handle, C.gpu_handle(op.Stream)
	call.follows_default, call.default_end, call.end = 0, C.gpu_handle(frame.DefaultEnd), C.gpu_handle(frame.End)
	if frame.FollowsDefault {
		call.follows_default = 1
	}
	call.wait_count, call.waits[0], call.waits[1] = C.int(frame.WaitCount), C.gpu_handle(frame.Waits[0]), C.gpu_handle(frame.Waits[1])

	switch code := C.nccl_fused(C.uintptr_t(uintptr(unsafe.Pointer(s.lib.f))), call); code {
	case 0:
		return true, s.Err()
	case C.FUSED_DECLINED:
		return false, nil
	case C.FUSED_UNRECORDED:
	default:
		if err := s.settle(context.Background(), c, op.Kind.String(), code); err != nil {
			return true, err
		}
	}
	return true, s.Session.Submit(&backend.Op{Kind: backend.Record, Stream: op.Stream, CallerStream: op.CallerStream, Event: frame.End})
}
