// Package dlopen finds and opens vendor libraries at run time, so that backends
// build without any SDK. Libraries are never closed: their threads outlive any caller.
package dlopen

/*
#cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

// dlerror is per thread, so it is read within the same call.
static void *open_library(const char *name, int flags, char **message) {
	void *handle = dlopen(name, RTLD_NOW | RTLD_LOCAL | flags);
	const char *text = handle ? NULL : dlerror();
	*message = text ? strdup(text) : NULL;
	return handle;
}

static const char *library_path(void *handle) {
	struct link_map *map;
	return dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
}
*/
import "C"

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"
)

// Library is an open shared library.
type Library struct {
	// Path is the file that the loader took.
	Path   string
	handle unsafe.Pointer
}

// open loads a path or soname. With loadedOnly it takes only what the process already holds.
func open(name string, loadedOnly bool) (*Library, error) {
	cName := C.CString(name)
	defer C.free(unsafe.Pointer(cName))
	var flags C.int
	if loadedOnly {
		flags = C.RTLD_NOLOAD
	}
	var message *C.char
	handle := C.open_library(cName, flags, &message)
	if handle == nil {
		defer C.free(unsafe.Pointer(message))
		return nil, errors.New(C.GoString(message))
	}
	return &Library{Path: C.GoString(C.library_path(handle)), handle: handle}, nil
}

// Symbol returns the address of a symbol in the library or its dependencies, or nil.
func (l *Library) Symbol(name string) unsafe.Pointer {
	cName := C.CString(name)
	defer C.free(unsafe.Pointer(cName))
	return C.dlsym(l.handle, cName)
}

// NewTable returns a zeroed T that lives in C memory for good. cgo would search
// a Go value for pointers on every call that it is passed to.
func NewTable[T any]() *T {
	var zero T
	table := (*T)(C.malloc(C.size_t(unsafe.Sizeof(zero))))
	clear(unsafe.Slice((*byte)(unsafe.Pointer(table)), unsafe.Sizeof(zero)))
	return table
}

// Bind fills table, a C struct of function pointers, with the symbols that
// names lists in the same order, separated by spaces. A name that starts with
// "?" may be absent, and "-" leaves its pointer alone.
func Bind(table unsafe.Pointer, names string, library *Library) error {
	list := strings.Fields(names)
	pointers := unsafe.Slice((*unsafe.Pointer)(table), len(list))
	var missing []string
	for i, name := range list {
		if name == "-" {
			continue
		}
		name, optional := strings.CutPrefix(name, "?")
		if pointers[i] = library.Symbol(name); pointers[i] == nil && !optional {
			missing = append(missing, name)
		}
	}
	const shown = 3
	if more := len(missing) - shown; more > 0 {
		missing = append(missing[:shown], fmt.Sprintf("%d more", more))
	}
	if len(missing) > 0 {
		return fmt.Errorf("%s lacks %s", library.Path, strings.Join(missing, ", "))
	}
	return nil
}
