package ncclkit

/*
#cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
#include "calls.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/device/dlopen"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Library is a loaded library.
type Library struct {
	// Info describes it for [Status].
	Info backend.Library

	table      Table
	release    Release
	f          *C.nccl_table
	types      [256]C.int
	reductions [256]C.int
	bytes      C.int
}

// Load opens the library, and finds its functions. [Status] turns the error into a probe's answer.
func (t Table) Load() (*Library, error) {
	t = t.withDefaults()
	symbols, err := t.symbols()
	if err = errors.Join(err, t.validate()); err != nil {
		return nil, fmt.Errorf("the plugin's table for %s is wrong: %w", t.Search.Name, err)
	}
	search, file, err := t.Search.open()
	if err != nil {
		return nil, err
	}
	l := &Library{Info: backend.Library{Name: search.Name, Path: file.Path}, table: t}
	l.f = dlopen.NewTable[C.nccl_table]()
	// An old library lacks symbols too, but its version says more.
	missing := dlopen.Bind(unsafe.Pointer(l.f), symbols, file)
	var version C.int
	if l.f.version != nil && C.nccl_version(l.f, &version) == 0 {
		l.release.Version = strconv.Itoa(int(version))
		if t.Release != nil {
			l.release = t.Release(int(version))
		}
		if l.Info.Version = l.release.Version; l.release.TooOld {
			return nil, search.Unusable(fmt.Errorf("%s is %s %s, which is too old",
				file.Path, search.Name, l.Info.Version))
		}
	}
	if missing != nil {
		return nil, search.Unusable(missing)
	}
	for element, number := range t.Types {
		l.types[element] = C.int(number)
	}
	for reduction, number := range t.Reductions {
		l.reductions[reduction] = C.int(number)
	}
	byteType, _ := t.byteType()
	l.bytes = l.types[byteType]
	return l, nil
}

func (t Table) validate() error {
	_, movesBytes := t.byteType()
	switch {
	case t.IDSize <= 16 || t.IDSize > C.sizeof_any_id:
		return fmt.Errorf("IDSize is %d: want 17 to %d", t.IDSize, C.sizeof_any_id)
	case !movesBytes:
		return errors.New("neither Int8 nor Uint8 is in Types: add one")
	case t.NonBlocking && t.CreateComm != nil:
		return errors.New("CreateComm creates blocking communicators: drop it or NonBlocking")
	}
	return nil
}

// symbols lists the library's names for dlopen.Bind.
func (t Table) symbols() (string, error) {
	needed := []string{"GetUniqueId", "CommDestroy", "CommAbort", "GroupStart", "GroupEnd", "Send", "Recv"}
	unused := "CommInitRankConfig"
	if t.NonBlocking {
		needed, unused = append(needed, "CommInitRankConfig", "CommGetAsyncError"), "CommInitRank"
	} else {
		needed = append(needed, "CommInitRank")
	}
	functions := strings.Fields(strings.ReplaceAll(C.GoString(C.nccl_symbols()), "nccl", ""))
	for function := range t.Names {
		if !slices.Contains(functions, function) {
			return "", fmt.Errorf("%q is in Names: want one of %s", function, strings.Join(functions, ", "))
		}
	}
	var symbols []string
	for _, function := range functions {
		symbol := t.symbol(function)
		if symbol == "" && slices.Contains(needed, function) {
			return "", fmt.Errorf("%s has no name, and the kit cannot do without it", function)
		}
		if symbol == "" || function == unused {
			symbol = "-"
		}
		symbols = append(symbols, symbol)
	}
	return strings.Join(symbols, " "), nil
}

func (l *Library) function(name string, address *[0]byte) Function {
	return Function{l.table.symbol(name), unsafe.Pointer(address)}
}

// create leaves in handle what is to be freed, which a non-blocking library gives even when it fails.
func (l *Library) create(handle *uint64, id *C.any_id, size, rank, device int) (code C.int) {
	comm := (*C.nccl_handle)(handle)
	switch {
	case l.table.NonBlocking:
		return C.nccl_create_nonblocking(l.f, comm, C.int(size), id, C.int(rank))
	case l.table.CreateComm != nil:
		code = C.int(l.table.CreateComm(l.function("CommInitRank", l.f.init_blocking), handle,
			unsafe.Slice((*byte)(unsafe.Pointer(id)), l.table.IDSize), int32(size), int32(rank), int32(device)))
	default:
		code = C.nccl_create_blocking(l.f, comm, C.int(size), id, C.int(rank))
	}
	if code != 0 {
		*handle = 0
	}
	return code
}

func (l *Library) destroy(handle uint64) {
	if l.table.DestroyComm != nil {
		l.table.DestroyComm(l.function("CommDestroy", l.f.destroy), handle)
	} else {
		C.nccl_destroy(l.f, C.nccl_handle(handle))
	}
}

// state returns what the communicator has run into in the background.
func (l *Library) state(handle uint64) C.int {
	switch {
	case l.f.async_error == nil:
		return 0
	case l.table.AsyncError != nil:
		return C.int(l.table.AsyncError(l.function("CommGetAsyncError", l.f.async_error), handle))
	}
	return C.nccl_state(l.f, C.nccl_handle(handle))
}

func (l *Library) inProgress(code C.int) bool {
	return code == C.k_ncclInProgress && l.table.NonBlocking
}

// check explains a result with the library's latest warning.
func (l *Library) check(step string, code C.int) error {
	if code == 0 {
		return nil
	}
	text, warning := fmt.Sprint("error ", code), ""
	if l.f.error_string != nil {
		text, _, _ = strings.Cut(C.GoString(C.nccl_error_string(l.f, code)), " (run with")
	}
	if l.f.last_error != nil {
		warning = strings.TrimSpace(C.GoString(C.nccl_last_error(l.f, 0)))
	}
	if warning != "" {
		text += ": " + warning
	}
	if l.table.Remedy != nil {
		text += " (" + l.table.Remedy(warning) + ")"
	}
	return fmt.Errorf("%s: %s: %s", strings.TrimSpace(l.Info.Name+" "+l.Info.Version), step, text)
}
