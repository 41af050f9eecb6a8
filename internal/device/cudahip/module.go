package cudahip

/*
#include "calls.h"

enum { MAX_ARGUMENTS = 128 };

static int launch_words(const gpu_device *d, gpu_handle function, unsigned blocks, unsigned threads,
                        gpu_handle stream, uint64_t *words, int count) {
	void *parameters[MAX_ARGUMENTS];
	for (int i = 0; i < count; i++)
		parameters[i] = &words[i];
	return gpu_launch(d, function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters, NULL);
}

typedef struct { HIPRTC_FUNCTIONS(DL_FIELD) } rtc_table;
static const char *rtc_symbols(void) { return HIPRTC_FUNCTIONS(DL_NAME); }

// Sets *output to the code, or on failure to the log. The caller frees it.
static int rtc_compile(const rtc_table *f, const char *source, char **output, size_t *size) {
	gpu_handle program;
	const char *options[] = {"-O3", "-ffp-contract=off"};
	int code = f->create(&program, source, "gorun.hip", 0, NULL, NULL);
	if (code)
		return code;
	code = f->compile(program, 2, options);
	int fetch = (code ? f->log_size : f->code_size)(program, size);
	if (!fetch)
		fetch = (*output = calloc(*size + 1, 1)) ? (code ? f->log : f->code)(program, *output) : -1;
	f->destroy(&program);
	return code ? code : fetch;
}

#cgo noescape launch_words
#cgo nocallback launch_words
*/
import "C"

import (
	"fmt"
	"path/filepath"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/device/dlopen"
)

// Module is loaded device code, and Kernel one function in it.
type (
	Module uint64
	Kernel uint64
)

// LoadModule loads PTX text or a cubin on CUDA, or the result of CompileHIP.
// Loading may wait for all work on the device, so do it before enqueueing waits.
func (d *Device) LoadModule(image []byte) (Module, error) {
	terminated := append(image[:len(image):len(image)], 0)
	var module C.gpu_handle
	err := d.check("load device code", C.gpu_module_load(d.c, &module, unsafe.Pointer(&terminated[0])))
	return Module(module), err
}

// UnloadModule frees a module.
func (d *Device) UnloadModule(module Module) error {
	return d.check("unload device code", C.gpu_module_unload(d.c, C.gpu_handle(module)))
}

// Kernel finds an extern "C" kernel.
func (d *Device) Kernel(module Module, name string) (Kernel, error) {
	cName := C.CString(name)
	defer C.free(unsafe.Pointer(cName))
	var kernel C.gpu_handle
	err := d.check("find kernel "+name, C.gpu_module_function(d.c, &kernel, C.gpu_handle(module), cName))
	return Kernel(kernel), err
}

// Grid is the one-dimensional shape of a launch.
type Grid struct{ Blocks, Threads int }

// Launch enqueues a kernel. Each argument is one parameter of up to 8 bytes.
func (d *Device) Launch(stream Stream, kernel Kernel, grid Grid, arguments ...uint64) error {
	if len(arguments) > C.MAX_ARGUMENTS {
		return fmt.Errorf("a kernel takes at most %d arguments, not %d", C.MAX_ARGUMENTS, len(arguments))
	}
	return d.check("launch a kernel",
		C.launch_words(d.c, C.gpu_handle(kernel), C.uint(grid.Blocks), C.uint(grid.Threads),
			C.gpu_handle(stream), (*C.uint64_t)(unsafe.SliceData(arguments)), C.int(len(arguments))))
}

// CompileHIP compiles source for this device with hiprtc, without contracting floating-point operations.
func (d *Device) CompileHIP(source string) ([]byte, error) {
	search := dlopen.Search{
		Name: "hiprtc", Variable: "GORUN_HIPRTC_LIBRARY", Install: "install ROCm's hiprtc",
		Sonames: []string{"libhiprtc.so", "libhiprtc.so.7", "libhiprtc.so.6"},
		Dirs:    append([]string{filepath.Dir(d.Runtime.Library.Path)}, ROCmDirs()...),
	}
	library, err := search.Open()
	if err != nil {
		return nil, err
	}
	var table C.rtc_table
	if err := dlopen.Bind(unsafe.Pointer(&table), C.GoString(C.rtc_symbols()), library); err != nil {
		return nil, search.Unusable(err)
	}
	cSource := C.CString(source)
	defer C.free(unsafe.Pointer(cSource))
	defer d.Leave(d.Enter()) // hiprtc compiles for the current device
	var output *C.char
	var size C.size_t
	code := C.rtc_compile(&table, cSource, &output, &size)
	defer C.free(unsafe.Pointer(output))
	if code != 0 {
		return nil, fmt.Errorf("hiprtc: error %d: %s", code, C.GoString(output))
	}
	return C.GoBytes(unsafe.Pointer(output), C.int(size)), nil
}
