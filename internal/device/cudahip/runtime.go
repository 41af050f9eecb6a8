// Package cudahip is a small layer over the CUDA driver API and HIP, which it opens
// with dlopen. [Device] mirrors the runtimes' calls, and [Session] builds the
// device half of a backend.Session on them. Every method may be called from any
// goroutine, and leaves a thread's current device as the program had set it.
package cudahip

/*
#cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
#include "calls.h"
*/
import "C"

import (
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/device/dlopen"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Platform is a GPU runtime.
type Platform string

// The platforms.
const (
	CUDA Platform = "CUDA"
	HIP  Platform = "HIP"
)

// The oldest runtimes with every function and value that we use, as they number themselves.
const (
	oldestCUDA = 11_07_0
	oldestHIP  = 6_00_00000
)

// ROCmDirs lists the folders in which ROCm keeps its libraries.
func ROCmDirs() []string {
	if prefix := os.Getenv("ROCM_PATH"); prefix != "" {
		return []string{prefix + "/lib", "/opt/rocm/lib"}
	}
	return []string{"/opt/rocm/lib"}
}

func (p Platform) search() dlopen.Search {
	if p == HIP {
		return dlopen.Search{
			Name: "HIP", Variable: "GORUN_HIP_LIBRARY", Install: "install ROCm 6.0 or later",
			Sonames: []string{"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"},
			PipDirs: []string{"torch/lib"}, Dirs: ROCmDirs(),
		}
	}
	return dlopen.Search{
		Name: "the CUDA driver", Variable: "GORUN_CUDA_LIBRARY", Install: "install NVIDIA's driver, 515 or later",
		Sonames: []string{"libcuda.so.1"}, Dirs: []string{"/usr/local/nvidia/lib64", "/usr/lib/wsl/lib"},
	}
}

// Runtime is a loaded and initialised driver.
type Runtime struct {
	Platform Platform
	// Library describes it for backend.Status.
	Library backend.Library
	// Devices is how many devices the driver shows.
	Devices int

	version int
	c       *C.gpu_device
}

// loaded is what Load last returned.
var loaded atomic.Pointer[Runtime]

// Load opens a platform's driver. It creates no context. dlopen.Status turns its error into a probe's answer.
func Load(platform Platform) (*Runtime, error) {
	search := platform.search()
	library, err := search.Open()
	if err != nil {
		return nil, err
	}
	r := &Runtime{Platform: platform, c: dlopen.NewTable[C.gpu_device]()}
	if platform == HIP {
		r.c.hip = 1
	}
	if err := dlopen.Bind(unsafe.Pointer(&r.c.f), C.GoString(C.gpu_symbols(r.c.hip)), library); err != nil {
		return nil, search.Unusable(err)
	}
	var version, count C.int
	if err := r.check("get the version", C.gpu_version(r.c, &version)); err != nil {
		return nil, search.Unusable(err)
	}
	r.version = int(version)
	text, oldest := fmt.Sprintf("%d.%d", version/1000, version%1000/10), oldestCUDA
	if platform == HIP {
		text, oldest = fmt.Sprintf("%d.%d", version/1e7, version/1e5%100), oldestHIP
	}
	r.Library = backend.Library{Name: string(platform), Path: library.Path, Version: text}
	if r.version < oldest {
		return nil, search.Unusable(fmt.Errorf("%s is %s %s, which is too old", library.Path, platform, text))
	}
	if err = r.check("initialise", C.gpu_init(r.c, 0)); err == nil {
		err = r.check("count the devices", C.gpu_device_count(r.c, &count))
	}
	if err != nil {
		return nil, &dlopen.Error{Reason: err, Remedy: "check that the GPU's kernel driver is loaded and matches " +
			library.Path + ", and that the *_VISIBLE_DEVICES variables leave a device"}
	}
	r.Devices = int(count)
	loaded.Store(r)
	return r, nil
}

// Open returns a device, by its number among the visible ones. On CUDA it holds
// the primary context, which other libraries share, until the process ends.
func (r *Runtime) Open(ordinal int) (*Device, error) {
	if ordinal < 0 || ordinal >= r.Devices {
		return nil, fmt.Errorf("%s has no device %d: it shows %d; check the *_VISIBLE_DEVICES variables",
			r.Platform, ordinal, r.Devices)
	}
	d := &Device{Runtime: r, Ordinal: ordinal, c: dlopen.NewTable[C.gpu_device]()}
	*d.c = *r.c
	d.c.ordinal = C.int(ordinal)
	if err := r.check(fmt.Sprintf("open device %d", ordinal), C.gpu_open(d.c)); err != nil {
		return nil, err
	}
	return d, nil
}

// Error is a call that the runtime refused.
type Error struct {
	Platform Platform
	// Step is what was tried, and Text the runtime's words for Code.
	Step, Text string
	Code       int
}

func (e *Error) Error() string {
	return fmt.Sprintf("%s: %s: %s (error %d)", e.Platform, e.Step, e.Text, e.Code)
}

func (r *Runtime) check(step string, code C.int) error {
	switch code {
	case 0:
		return nil
	case C.GPU_CAPTURING:
		return backend.ErrCapturing
	}
	return &Error{r.Platform, step, C.GoString(C.gpu_error_string(r.c, code)), int(code)}
}
