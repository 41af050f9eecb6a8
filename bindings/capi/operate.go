package capi

// #include "request.h"
import "C"

import (
	"cmp"
	"context"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/ccl/operation"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// operate serves the functions that take a gorunCall_t.
func operate(r *request, c *comm) error {
	var how C.gorunCall_t
	if r.call != nil {
		how = *r.call
	}
	if how.flags&^C.GORUN_ON_DEVICE != 0 || how.on > C.gorunDeviceStream {
		return invalidf("the gorunCall_t has unknown flags or an unknown kind of stream: set unused fields to zero")
	}
	if how.work != nil {
		*(*uintptr)(unsafe.Pointer(how.work)) = 0
	}
	stream := c.Stream(ccl.PolicyStream)
	switch how.on {
	case C.gorunNumberedStream:
		stream = c.Stream(int(min(how.stream, 1<<31)))
	case C.gorunDeviceStream:
		stream = c.DeviceStream(uintptr(how.stream))
	}

	var work *ccl.Work
	switch ctx := context.Background(); r.function {
	case C.fnSynchronize:
		return stream.Synchronize(ctx)
	case C.fnAfter:
		earlier, err := works.get(r.work)
		if err != nil {
			return err
		} else if how.on == C.gorunBlocking {
			return earlier.Wait(ctx)
		}
		work = stream.After(earlier)
	default:
		var call operation.Call
		if err := describeCall(&call, r, c, how.flags); err != nil {
			return err
		} else if how.on == C.gorunBlocking {
			return call.Run(ctx, c.Comm)
		}
		work = call.Start(stream)
	}
	if err := work.Err(); err != nil {
		_, _ = work.Poll() // so that gorunStreamSynchronize does not repeat it
		return err
	}
	if how.work != nil {
		works.put(unsafe.Pointer(how.work), work)
	}
	return nil
}

// small turns a C enum into a byte, and what does not fit into 0, which nothing means.
func small[T ~uint8](value C.int) T {
	if value < 0 || value > 255 {
		return 0
	}
	return T(value)
}

func describeCall(call *operation.Call, r *request, c *comm, flags C.uint) (err error) {
	call.Kind, call.Reduction, call.Root = backend.Kind(r.function), small[ccl.Reduction](r.op), int(r.root)
	sendOnDevice, recvOnDevice := flags&C.GORUN_SEND_ON_DEVICE != 0, flags&C.GORUN_RECV_ON_DEVICE != 0
	switch call.Kind {
	case backend.Barrier:
		return nil
	case backend.Batch:
		call.Transfers, err = transfers(r, sendOnDevice, recvOnDevice)
		return err
	case backend.Broadcast:
		recvOnDevice = flags != 0
	}

	s := call.Kind.Shape()
	share := min(uint64(r.count), maxCount+1)
	sendAll, recvAll := share*uint64(c.Size()), share*uint64(c.Size())
	if s.Uneven {
		if call.DstCounts, recvAll, err = counts(r.counts, c.Size()); err != nil {
			return err
		}
		if call.SrcCounts, sendAll, err = counts(cmp.Or(r.sendCounts, r.counts), c.Size()); err != nil {
			return err
		}
		share = uint64(call.DstCounts[c.Rank()])
		if call.Kind == backend.AllToAllV && r.sendCounts == nil {
			return invalidf("sendCounts is NULL")
		}
	}
	if !s.SrcAll {
		sendAll = share
	}
	if !s.DstAll {
		recvAll = share
	}
	t, atRoot := small[ccl.Type](r.datatype), c.Rank() == call.Root
	if call.Kind != backend.Broadcast && (atRoot || !s.SrcAtRoot) {
		call.Src, err = allocations.buffer(uintptr(r.send), t, sendAll, sendOnDevice)
	}
	if r.send == r.recv && call.Kind == backend.AllReduce && sendOnDevice == recvOnDevice {
		call.Dst = call.Src
	} else if err == nil && (atRoot || !s.DstAtRoot) {
		call.Dst, err = allocations.buffer(uintptr(r.recv), t, recvAll, recvOnDevice)
	}
	return err
}

func counts(list *C.size_t, ranks int) (each []int, total uint64, err error) {
	if list == nil {
		return nil, 0, invalidf("the counts are NULL")
	}
	each = make([]int, ranks)
	for rank, n := range unsafe.Slice(list, ranks) {
		each[rank] = int(min(n, maxCount+1))
		total += uint64(each[rank])
	}
	return each, total, nil
}

const maxTransfers = 1 << 20

func transfers(r *request, sendOnDevice, recvOnDevice bool) ([]ccl.Transfer, error) {
	if r.count > maxTransfers || r.in == nil && r.count > 0 {
		return nil, invalidf("the transfers are NULL, or more than %d", maxTransfers)
	}
	// The same layout as gorunTransfer_t, with the address as an integer.
	type transfer struct {
		buffer               C.uintptr_t
		count                C.size_t
		datatype, peer, send C.int
	}
	list := make([]ccl.Transfer, r.count)
	for i, x := range unsafe.Slice((*transfer)(r.in), r.count) {
		describe, onDevice := ccl.RecvFrom, recvOnDevice
		if x.send != 0 {
			describe, onDevice = ccl.SendTo, sendOnDevice
		}
		buffer, err := allocations.buffer(uintptr(x.buffer), small[ccl.Type](x.datatype), uint64(x.count), onDevice)
		if err != nil {
			return nil, err
		}
		list[i] = describe(buffer, int(x.peer))
	}
	return list, nil
}

func waitForWork(r *request) error {
	work, err := works.get(r.work)
	if err != nil {
		return err
	}
	if finished, err := work.Poll(); finished {
		return err
	} else if r.key == 0 {
		return errInProgress
	} else if r.key < 0 {
		return work.Wait(context.Background())
	}
	ctx, cancel := context.WithTimeoutCause(context.Background(), time.Duration(r.key)*time.Millisecond, errInProgress)
	defer cancel()
	return work.Wait(ctx)
}
