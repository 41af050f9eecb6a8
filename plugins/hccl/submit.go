package hccl

// #include "calls.h"
import "C"

import (
	"fmt"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

var (
	types = map[backend.Type]C.int{
		backend.Int8: C.k_HCCL_DATA_TYPE_INT8, backend.Int32: C.k_HCCL_DATA_TYPE_INT32,
		backend.Int64: C.k_HCCL_DATA_TYPE_INT64, backend.Uint64: C.k_HCCL_DATA_TYPE_UINT64,
		backend.Float16: C.k_HCCL_DATA_TYPE_FP16, backend.BFloat16: C.k_HCCL_DATA_TYPE_BFP16,
		backend.Float32: C.k_HCCL_DATA_TYPE_FP32, backend.Float64: C.k_HCCL_DATA_TYPE_FP64,
	}
	reductions = map[backend.Reduction]C.int{
		backend.Sum: C.k_HCCL_REDUCE_SUM, backend.Prod: C.k_HCCL_REDUCE_PROD,
		backend.Min: C.k_HCCL_REDUCE_MIN, backend.Max: C.k_HCCL_REDUCE_MAX,
	}
)

// Operations that do not reduce move bytes, which every chip can.
const bytes = C.k_HCCL_DATA_TYPE_INT8

func (s *session) Submit(op *backend.Op) error {
	if op.Kind > backend.Batch {
		return s.Session.Submit(op)
	}
	if op.Stream == 0 {
		return fmt.Errorf("%w: HCCL cannot use the default stream; pass a stream from aclrtCreateStream",
			backend.ErrRefused)
	}
	own, items := *op, batchItems(op.Transfers) // the call may outlive this one
	return s.thread.Run(s.alive, func() error { return s.enqueue(&own, items) })
}

func (s *session) enqueue(op *backend.Op, items []C.hccl_item) error {
	rank, open := s.ranks[op.Comm]
	if !open {
		return fmt.Errorf("%w: communicator %d is not open", backend.ErrRefused, op.Comm)
	}
	kind, hasType := types[op.Type]
	reduction, hasReduction := reductions[op.Reduction]
	if op.Kind.Reduces() && (!hasType || !hasReduction) {
		return fmt.Errorf("%w: HCCL has no %s of %s", backend.ErrRefused, op.Reduction, op.Type)
	}
	f, comm, stream, root := s.device.hccl, C.acl_handle(op.Comm), C.acl_handle(op.Stream), C.uint32_t(op.Root)
	dst, src := C.acl_handle(op.Dst.Addr), C.acl_handle(op.Src.Addr)
	count, share := C.uint64_t(op.Count), C.uint64_t(op.Count*op.Type.Size())
	var code C.int
	switch op.Kind {
	case backend.AllReduce:
		code = C.hccl_all_reduce(f, src, dst, count, kind, reduction, comm, stream)
	case backend.Reduce:
		if rank != op.Root {
			if err := s.growSpare(op.Src.Size); err != nil {
				return err
			}
			dst = C.acl_handle(s.spare.Addr)
		}
		code = C.hccl_reduce(f, src, dst, count, kind, reduction, root, comm, stream)
	case backend.ReduceScatter:
		code = C.hccl_reduce_scatter(f, src, dst, count, kind, reduction, comm, stream)
	case backend.Broadcast:
		code = C.hccl_broadcast(f, dst, share, bytes, root, comm, stream)
	case backend.AllGather:
		code = C.hccl_all_gather(f, src, dst, share, bytes, comm, stream)
	case backend.Scatter:
		code = C.hccl_scatter(f, src, dst, share, bytes, root, comm, stream)
	case backend.AllToAll:
		code = C.hccl_all_to_all(f, src, share, bytes, dst, share, bytes, comm, stream)
	case backend.Barrier:
		code = C.hccl_barrier(f, comm, stream)
	case backend.Batch:
		code = s.enqueueBatch(items, comm, stream)
	default:
		return s.Session.Submit(op)
	}
	return s.device.checkHCCL(op.Kind.String(), code)
}

// growSpare keeps outgrown buffers until Close, since the program's own streams
// may still use them. Doubling keeps their sum below the last one's size.
func (s *session) growSpare(size int) error {
	if size <= s.spare.Size {
		return nil
	}
	size = max(size, 2*s.spare.Size)
	addr, err := s.Alloc(size)
	if err == nil {
		s.spare = backend.Buffer{Addr: addr, Size: size}
	}
	return err
}

// batchItems serves lone sends too: HcclSend and HcclRecv do not pair with a batch.
func batchItems(transfers []backend.Transfer) []C.hccl_item {
	items := make([]C.hccl_item, len(transfers))
	for i, t := range transfers {
		items[i] = C.hccl_item{
			sendRecvType: C.k_HCCL_RECV, buf: C.acl_handle(t.Buffer.Addr), count: C.uint64_t(t.Buffer.Size),
			dataType: bytes, remoteRank: C.uint32_t(t.Peer),
		}
		if t.Send {
			items[i].sendRecvType = C.k_HCCL_SEND
		}
	}
	return items
}

// enqueueBatch keeps a batch whole if HCCL takes it, since a round waits for the one before.
// Releases of 2024 refuse two sends to one peer, or two receives, before they enqueue anything.
func (s *session) enqueueBatch(items []C.hccl_item, comm, stream C.acl_handle) C.int {
	enqueue := func(items []C.hccl_item) C.int {
		return C.hccl_batch(s.device.hccl, &items[0], C.uint32_t(len(items)), comm, stream)
	}
	if len(items) > 0 && !s.needsRounds {
		if code := enqueue(items); code != C.k_HCCL_E_PARA || len(rounds(items)) == 1 {
			return code
		}
		s.needsRounds = true
	}
	for _, round := range rounds(items) {
		if code := enqueue(round); code != 0 {
			return code
		}
	}
	return 0
}

// rounds puts the k-th send to each peer, and the k-th receive from each, into round k.
func rounds(items []C.hccl_item) (all [][]C.hccl_item) {
	seen := map[C.hccl_item]int{}
	for _, item := range items {
		way := C.hccl_item{sendRecvType: item.sendRecvType, remoteRank: item.remoteRank}
		k := seen[way]
		seen[way]++
		if k == len(all) {
			all = append(all, nil)
		}
		all[k] = append(all[k], item)
	}
	return all
}
