// Package capi implements gorun.h over package ccl. It exports nothing to Go: a
// main package that imports it, and any backends to link in, becomes
// libgorun.so when built with -buildmode=c-shared.
package capi

/*
#cgo CFLAGS: -Wall -Wextra -Werror -Wno-unused-parameter
#include "request.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/ccl"
)

type request = C.request

var errInProgress = errors.New("the operation is still in progress")

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ccl.ErrInvalid, fmt.Sprintf(format, args...))
}

//export serveGorunRequest
func serveGorunRequest(r *C.request) (result C.int) {
	defer func() {
		if cause := recover(); cause != nil {
			report(r, fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
			result = C.gorunInternalError
		}
	}()
	err := dispatch(r)
	if err == nil {
		return C.gorunSuccess
	}
	report(r, err)
	switch {
	case errors.Is(err, errInProgress):
		return C.gorunInProgress
	case errors.Is(err, ccl.ErrAborted):
		return C.gorunAborted
	case errors.Is(err, ccl.ErrInvalid):
		return C.gorunInvalidArgument
	case errors.Is(err, ccl.ErrRefused):
		return C.gorunRefused
	case errors.Is(err, ccl.ErrClosed):
		return C.gorunClosed
	}
	return C.gorunSystemError
}

func report(r *request, err error) {
	r.failure.culprit = -1
	if rank, ok := ccl.Culprit(err); ok {
		r.failure.culprit = C.int(rank)
	}
	putText(unsafe.Pointer(&r.failure.message), len(r.failure.message), err.Error())
}

// putText writes a C string, cut to fit capacity > 0.
func putText(to unsafe.Pointer, capacity int, text string) {
	room := unsafe.Slice((*byte)(to), capacity)
	room[copy(room[:capacity-1], text)] = 0
}

func dispatch(r *request) error {
	switch r.function {
	case C.fnInit, C.fnSplit, C.fnSubgroup, C.fnRank, C.fnSize, C.fnGet, C.fnAlloc, C.fnAllocHost, C.fnProbe:
		if r.out == nil {
			return invalidf("the pointer for the result is NULL")
		}
	}
	switch r.function {
	case C.fnInit:
		return initWorld(r)
	case C.fnFree:
		return allocations.free(uintptr(r.recv))
	case C.fnWorkWait:
		return waitForWork(r)
	case C.fnWorkFree:
		_, err := works.remove(r.work)
		return err
	}
	c, err := comms.get(r.comm)
	switch {
	case err != nil:
		return err
	case r.function <= C.fnCopy, r.function == C.fnAfter, r.function == C.fnSynchronize:
		return operate(r, c)
	}
	return manage(r, c)
}

// handles gives Go values numbers that C can hold. A number is never reused, so a stale one is an error and no crash.
type handles[T any] struct {
	what   string
	values sync.Map
}

var (
	lastHandle atomic.Uintptr
	comms      = handles[*comm]{what: "communicator"}
	works      = handles[*ccl.Work]{what: "work"}
)

// put stores value's new handle in the C variable at out.
func (h *handles[T]) put(out unsafe.Pointer, value T) {
	handle := C.uintptr_t(lastHandle.Add(1))
	h.values.Store(handle, value)
	*(*C.uintptr_t)(out) = handle
}

func (h *handles[T]) get(handle C.uintptr_t) (T, error) { return h.found(h.values.Load(handle)) }

func (h *handles[T]) remove(handle C.uintptr_t) (T, error) {
	return h.found(h.values.LoadAndDelete(handle))
}

func (h *handles[T]) found(value any, ok bool) (none T, err error) {
	if !ok {
		return none, invalidf("the %s is NULL, or already closed or freed", h.what)
	}
	return value.(T), nil
}
