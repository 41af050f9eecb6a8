package ncclkit

/*
#include <stdint.h>

// amd64 and arm64 give each integer or pointer argument a word, and a function ignores those that it does not take.
typedef uint64_t word;
static int call_with_words(void *function, const word *w) {
	int (*f)(word, word, word, word, word, word, word, word) = function;
	return f(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]);
}
*/
import "C"

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/device/dlopen"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Search says where a shared library may be. It is looked for as gorun looks for NCCL: at Variable alone
// if that is set, and else in the process, on LD_LIBRARY_PATH, in Python environments and in the system.
type Search struct {
	// Name is the product, such as "NCCL".
	Name string
	// Variable names the variable by which users choose the file or its folder.
	Variable string
	// Sonames are the file names, best first. There must be one.
	Sonames []string
	// PipDirs are folders below site-packages.
	PipDirs []string
	// Dirs are the vendor's own folders. Relative ones are ignored.
	Dirs []string
	// Install tells the user how to get the library.
	Install string
}

func (s Search) open() (dlopen.Search, *dlopen.Library, error) {
	search := dlopen.Search(s)
	if len(s.Sonames) == 0 {
		return search, nil, fmt.Errorf("the plugin's search for %s has no Sonames: add the file's name", s.Name)
	}
	file, err := search.Open()
	return search, file, err
}

// Status is the answer of a Probe that loaded libraries, and ended with err.
func Status(err error, libraries ...backend.Library) backend.Status {
	return dlopen.Status(err, libraries...)
}

// Function is a C function that returns an int, and takes up to 8 integers and pointers.
type Function struct {
	name    string
	address unsafe.Pointer
}

// Bind opens a library, and fills the struct that functions points to. Each field is an
// exported [Function] with its symbol in a tag:
//
//	Malloc ncclkit.Function `symbol:"cnrtMalloc"`
func Bind(where Search, functions any) (backend.Library, error) {
	search, file, err := where.open()
	if err != nil {
		return backend.Library{}, err
	}
	var missing []string
	for field, value := range reflect.ValueOf(functions).Elem().Fields() {
		name := field.Tag.Get("symbol")
		f := Function{name, file.Symbol(name)}
		if f.address == nil {
			missing = append(missing, fmt.Sprintf("%q", name))
		}
		value.Set(reflect.ValueOf(f))
	}
	if missing != nil {
		return backend.Library{}, search.Unusable(fmt.Errorf("%s lacks %s", file.Path, strings.Join(missing, ", ")))
	}
	return backend.Library{Name: search.Name, Path: file.Path}, nil
}

// Call returns the function's result. Each argument is an integer, a pointer, a slice or nil, and
// anything else panics. A pointer's target must have the size of the C type, and is not to be kept.
func (f Function) Call(args ...any) int {
	var words [8]C.word
	var pinner runtime.Pinner
	defer pinner.Unpin()
	for i, arg := range args {
		switch value := reflect.ValueOf(arg); {
		case arg == nil:
		case value.CanInt():
			words[i] = C.word(value.Int())
		case value.CanUint():
			words[i] = C.word(value.Uint())
		default:
			pointer := value.UnsafePointer()
			pinner.Pin(pointer)
			words[i] = C.word(uintptr(pointer))
		}
	}
	return int(C.call_with_words(f.address, &words[0]))
}

// Do is Call for a function whose result is 0 on success.
func (f Function) Do(args ...any) error { return f.failure(f.Call(args...)) }

// Query is Call for a function that answers 0 when something is done, and notYet until then.
func (f Function) Query(notYet int, args ...any) (done bool, err error) {
	code := f.Call(args...)
	if code == notYet {
		return false, nil
	}
	return code == 0, f.failure(code)
}

func (f Function) failure(code int) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("%s failed with error %d", f.name, code)
}
