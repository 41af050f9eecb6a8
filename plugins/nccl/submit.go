package nccl

// #include "calls.h"
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"runtime"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

var (
	types = [...]C.int{
		backend.Int8: C.k_ncclInt8, backend.Uint8: C.k_ncclUint8, backend.Int32: C.k_ncclInt32,
		backend.Uint32: C.k_ncclUint32, backend.Int64: C.k_ncclInt64, backend.Uint64: C.k_ncclUint64,
		backend.Float16: C.k_ncclFloat16, backend.BFloat16: C.k_ncclBfloat16,
		backend.Float32: C.k_ncclFloat32, backend.Float64: C.k_ncclFloat64,
	}
	reductions = [...]C.int{
		backend.Sum: C.k_ncclSum, backend.Prod: C.k_ncclProd, backend.Min: C.k_ncclMin,
		backend.Max: C.k_ncclMax, backend.Avg: C.k_ncclAvg,
	}
)

// Operations that do not reduce move bytes.
const bytes = C.k_ncclInt8

func (s *session) Submit(op *backend.Op) error {
	if op.Kind > backend.Batch {
		return s.Session.Submit(op)
	}
	c := s.find(op.Comm)
	if c == nil {
		return s.notOpen(op.Comm)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.handle == 0 || s.Err() != nil {
		return s.notOpen(op.Comm)
	}
	if c.thread == nil { // spares the closure's allocation
		return s.communicate(c, op)
	}
	return c.call(func() error { return s.communicate(c, op) })
}

func (s *session) notOpen(name backend.Comm) error {
	return cmp.Or(s.Err(), fmt.Errorf("%w: communicator %d is not open", backend.ErrRefused, name))
}

// communicate needs c.mu, and runs on c.thread.
func (s *session) communicate(c *communicator, op *backend.Op) error {
	call := call{s.lib.f, c, op, C.nccl_handle(op.Stream)}
	code, declared := call.enqueue()
	if !declared {
		return s.Session.Submit(op)
	}
	return s.settle(context.Background(), c, op.Kind.String(), code)
}

// call is one operation on its way into NCCL.
type call struct {
	f      *C.nccl_table
	comm   *communicator
	op     *backend.Op
	stream C.nccl_handle
}

func address(buffer backend.Buffer) C.nccl_handle { return C.nccl_handle(buffer.Addr) }

func (c call) enqueue() (code C.int, declared bool) {
	op, comm := c.op, c.comm.handle
	dst, src, count := address(op.Dst), address(op.Src), C.size_t(op.Count)
	switch op.Kind {
	case backend.AllReduce:
		return C.nccl_all_reduce(c.f, src, dst, count, types[op.Type], reductions[op.Reduction], comm, c.stream), true
	case backend.Reduce:
		return c.reduce(op.Dst, op.Src, op.Root), true
	case backend.ReduceScatter:
		code = C.nccl_reduce_scatter(c.f, src, dst, count, types[op.Type], reductions[op.Reduction], comm, c.stream)
		return code, true
	case backend.Broadcast:
		return c.broadcast(op.Dst, op.Dst, op.Root), true
	case backend.AllGather:
		return C.nccl_all_gather(c.f, src, dst, C.size_t(op.Src.Size), bytes, comm, c.stream), true
	case backend.Barrier:
		token := C.nccl_handle(c.comm.token)
		return C.nccl_all_reduce(c.f, token, token, 1, bytes, C.k_ncclMax, comm, c.stream), true
	case backend.AllGatherV:
		return c.eachShare(op.Dst, func(share backend.Buffer, owner int) C.int {
			if owner == c.comm.rank {
				return c.broadcast(share, op.Src, owner)
			}
			return c.broadcast(share, share, owner)
		}), true
	case backend.ReduceScatterV:
		return c.eachShare(op.Src,
			func(share backend.Buffer, owner int) C.int { return c.reduce(op.Dst, share, owner) }), true
	case backend.Batch:
		return c.group(len(op.Transfers), func(i int) C.int {
			t := &op.Transfers[i]
			if t.Send {
				return C.nccl_send(c.f, address(t.Buffer), C.size_t(t.Buffer.Size), bytes,
					C.int(t.Peer), comm, c.stream)
			}
			return C.nccl_recv(c.f, address(t.Buffer), C.size_t(t.Buffer.Size), bytes, C.int(t.Peer), comm, c.stream)
		}), true
	}
	return 0, false
}

// reduce leaves dst alone except on the root.
func (c call) reduce(dst, src backend.Buffer, root int) C.int {
	if root != c.comm.rank {
		dst = src // NCCL_CHECK_POINTERS wants an address
	}
	count := C.size_t(src.Size / c.op.Type.Size())
	return C.nccl_reduce(c.f, address(src), address(dst), count, types[c.op.Type],
		reductions[c.op.Reduction], C.int(root), c.comm.handle, c.stream)
}

func (c call) broadcast(dst, src backend.Buffer, root int) C.int {
	return C.nccl_broadcast(c.f, address(src), address(dst), C.size_t(dst.Size), bytes,
		C.int(root), c.comm.handle, c.stream)
}

// eachShare makes one group of a call for each rank's part of whole.
func (c call) eachShare(whole backend.Buffer, enqueue func(share backend.Buffer, owner int) C.int) C.int {
	offset := 0
	return c.group(len(c.op.Counts), func(owner int) C.int {
		share := whole.Slice(offset, c.op.Counts[owner]*c.op.Type.Size())
		offset += share.Size
		if share.Size == 0 {
			return 0
		}
		return enqueue(share, owner)
	})
}

// group ends the group even after a failure, which would otherwise swallow the thread's later calls.
func (c call) group(n int, enqueue func(i int) C.int) C.int {
	runtime.LockOSThread() // groups are per thread
	defer runtime.UnlockOSThread()
	failure := C.nccl_group_start(c.f)
	if failure != 0 {
		return failure
	}
	for i := 0; i < n && failure == 0; i++ {
		if code := enqueue(i); code != C.k_ncclInProgress {
			failure = code
		}
	}
	return cmp.Or(failure, C.nccl_group_end(c.f))
}
