package ncclkit

// #include "calls.h"
import "C"

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

func (s *session) Submit(op *backend.Op) error {
	if op.Kind > backend.Batch {
		return s.Device.Submit(op)
	}
	c := s.find(op.Comm)
	if c == nil {
		return s.notOpen(op.Comm)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.retired || s.Err() != nil {
		return s.notOpen(op.Comm)
	}
	if c.thread == nil { // spares the closure's allocation
		defer s.Enter()()
		return s.communicate(c, op)
	}
	if op.CallerStream {
		s.callerStreams.Store(true)
	}
	own := *op
	own.Counts, own.Transfers = slices.Clone(op.Counts), slices.Clone(op.Transfers)
	return s.call(s.alive, c, func() error { return s.communicate(c, &own) })
}

func (s *session) notOpen(name backend.Comm) error {
	return cmp.Or(s.Err(), fmt.Errorf("%w: communicator %d is not open", backend.ErrRefused, name))
}

// communicate needs c.mu and the device current, and runs on c.thread.
func (s *session) communicate(c *communicator, op *backend.Op) error {
	call := call{s.lib, c, C.nccl_handle(c.handle.Load()), op, C.nccl_handle(op.Stream)}
	code, declared := call.enqueue()
	if !declared {
		return s.Device.Submit(op)
	}
	return s.settle(context.Background(), c, op.Kind.String(), code)
}

// call is one operation on its way into the library.
type call struct {
	*Library
	comm   *communicator
	handle C.nccl_handle
	op     *backend.Op
	stream C.nccl_handle
}

func address(buffer backend.Buffer) C.nccl_handle { return C.nccl_handle(buffer.Addr) }

func (c call) enqueue() (code C.int, declared bool) {
	op, comm := c.op, c.handle
	element, reduction := c.types[op.Type], c.reductions[op.Reduction]
	dst, src, count := address(op.Dst), address(op.Src), C.size_t(op.Count)
	switch op.Kind {
	case backend.AllReduce:
		return C.nccl_all_reduce(c.f, src, dst, count, element, reduction, comm, c.stream), true
	case backend.Reduce:
		return c.reduce(op.Dst, op.Src, op.Root), true
	case backend.ReduceScatter:
		return C.nccl_reduce_scatter(c.f, src, dst, count, element, reduction, comm, c.stream), true
	case backend.Broadcast:
		return c.broadcast(op.Dst, op.Dst, op.Root), true
	case backend.AllGather:
		return C.nccl_all_gather(c.f, src, dst, C.size_t(op.Src.Size), c.bytes, comm, c.stream), true
	case backend.Barrier:
		token := C.nccl_handle(c.comm.token)
		return C.nccl_all_reduce(c.f, token, token, 1, c.bytes, c.reductions[backend.Max], comm, c.stream), true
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
				return C.nccl_send(c.f, address(t.Buffer), C.size_t(t.Buffer.Size), c.bytes,
					C.int(t.Peer), comm, c.stream)
			}
			return C.nccl_recv(c.f, address(t.Buffer), C.size_t(t.Buffer.Size), c.bytes, C.int(t.Peer), comm, c.stream)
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
	return C.nccl_reduce(c.f, address(src), address(dst), count, c.types[c.op.Type],
		c.reductions[c.op.Reduction], C.int(root), c.handle, c.stream)
}

func (c call) broadcast(dst, src backend.Buffer, root int) C.int {
	return C.nccl_broadcast(c.f, address(src), address(dst), C.size_t(dst.Size), c.bytes,
		C.int(root), c.handle, c.stream)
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
// Groups are per thread, and Enter has tied the goroutine to its own.
func (c call) group(n int, enqueue func(i int) C.int) C.int {
	failure := C.nccl_group_start(c.f)
	if failure != 0 {
		return failure
	}
	for i := 0; i < n && failure == 0; i++ {
		if code := enqueue(i); !c.inProgress(code) {
			failure = code
		}
	}
	return cmp.Or(failure, C.nccl_group_end(c.f))
}
