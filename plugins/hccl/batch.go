package hccl

// #include "calls.h"
import "C"

import "github.com/gorun-hpc/gorun/plugins/backend"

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
