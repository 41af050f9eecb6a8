//go:build pmix

package pmix

// What members on several nodes do together. Each is a fence to the agent.

// #include "server.h"
import "C"

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/agentapi"
)

// newFence returns the fence of some of the library's processes.
func newFence(members *C.pmix_proc_t, count C.size_t) (fence agentapi.Fence, err error) {
	for _, member := range unsafe.Slice(members, count) {
		world, known := server.worldOf(&member)
		switch {
		case !known:
			return fence, fmt.Errorf("%s is of another job", C.GoString(&member.nspace[0]))
		case member.rank != C.PMIX_RANK_WILDCARD:
			fence.Members = append(fence.Members, world.First+int(member.rank))
		case world.Number != 0 || count > 1:
			for rank := range world.Nodes {
				fence.Members = append(fence.Members, world.First+rank)
			}
		}
	}
	slices.Sort(fence.Members)
	fence.Members = slices.Compact(fence.Members)
	return fence, nil
}

// gather returns the parts of all nodes that have members, end to end.
func gather(fence agentapi.Fence, part []byte) ([]byte, error) {
	reply, err := server.agent.Call(context.Background(), agentapi.TypeFence.Frame(fence), part, nil)
	return reply.Payload, err
}

// cBytes returns a copy from malloc, or NULL for no bytes.
func cBytes(data []byte) unsafe.Pointer {
	if len(data) == 0 {
		return nil
	}
	return C.CBytes(data)
}

//export startFence
func startFence(members *C.pmix_proc_t, count C.size_t, data *C.char, size C.size_t,
	done C.pmix_modex_cbfunc_t, state unsafe.Pointer) {
	fence, err := newFence(members, count)
	part := C.GoBytes(unsafe.Pointer(data), C.int(size))
	go func() {
		var gathered []byte
		if err == nil {
			gathered, err = gather(fence, part)
		}
		C.finish_fence(done, state, statusOf(err), cBytes(gathered), C.size_t(len(gathered)))
	}()
}

// startBarrier serves PMIx_Connect and PMIx_Disconnect. Every server knows every world, so nothing has to travel.
//
//export startBarrier
func startBarrier(members *C.pmix_proc_t, count C.size_t, done C.pmix_op_cbfunc_t, state unsafe.Pointer) {
	fence, err := newFence(members, count)
	go func() {
		if err == nil {
			_, err = gather(fence, nil)
		}
		C.finish_event(done, state, statusOf(err))
	}()
}

// groupPart is a node's part in a group. The first node's ID, which no other part of the job has, becomes the group's.
type groupPart struct {
	ID   uint64
	Data []byte
}

var lastGroup atomic.Uint32

// startGroup makes or ends a PMIx group, as MPI_Comm_create_from_group does. The library keeps members until done.
//
//export startGroup
func startGroup(name *C.char, members *C.pmix_proc_t, count C.size_t, info *C.pmix_info_t, infoCount C.size_t,
	done C.pmix_info_cbfunc_t, state unsafe.Pointer) {
	fence, err := newFence(members, count)
	fence.Group = []byte(C.GoString(name))
	part, _ := json.Marshal(groupPart{ // numbers and bytes always encode
		ID:   uint64(server.job.Node+1)<<32 | uint64(lastGroup.Add(1)),
		Data: newAttributes(info, infoCount).bytes(C.PMIX_GROUP_ENDPT_DATA),
	})
	go func() {
		var gathered []byte
		if err == nil {
			gathered, err = gather(fence, part)
		}
		var all groupPart
		for parts := json.NewDecoder(bytes.NewReader(gathered)); err == nil && parts.More(); {
			var next groupPart
			if err = parts.Decode(&next); all.ID == 0 {
				all.ID = next.ID
			}
			all.Data = append(all.Data, next.Data...)
		}
		C.finish_group(done, state, statusOf(err), C.size_t(all.ID), members, count,
			cBytes(all.Data), C.size_t(len(all.Data)))
	}()
}
