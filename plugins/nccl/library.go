package nccl

/*
#cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
#include "calls.h"
*/
import "C"

import (
	"fmt"
	"os"
	"strings"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/internal/device/dlopen"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// library is NCCL or RCCL.
type library struct {
	info backend.Library
	f    *C.nccl_table
	// version is the library's code for it.
	version int
}

func search(platform cudahip.Platform) dlopen.Search {
	if platform == cudahip.HIP {
		return dlopen.Search{
			Name: "RCCL", Variable: "GORUN_RCCL_LIBRARY", Install: "install ROCm's rccl package, 2.14 or later",
			Sonames: []string{"librccl.so", "librccl.so.1"}, PipDirs: []string{"torch/lib"}, Dirs: cudahip.ROCmDirs(),
		}
	}
	s := dlopen.Search{
		Name: "NCCL", Variable: "GORUN_NCCL_LIBRARY",
		Install: "install NCCL 2.14 or later (the package libnccl2, conda's nccl, or pip's nvidia-nccl-cu12 or -cu13)",
		Sonames: []string{"libnccl.so.2"}, PipDirs: []string{"nvidia/nccl/lib"},
	}
	for _, prefix := range []string{os.Getenv("NCCL_HOME"), os.Getenv("NCCL_ROOT"),
		os.Getenv("CUDA_HOME"), "/usr/local/cuda"} {
		if prefix != "" {
			s.Dirs = append(s.Dirs, prefix+"/lib", prefix+"/lib64")
		}
	}
	return s
}

func load(platform cudahip.Platform) (*library, error) {
	search := search(platform)
	file, err := search.Open()
	if err != nil {
		return nil, err
	}
	lib := &library{info: backend.Library{Name: search.Name, Path: file.Path}, f: dlopen.NewTable[C.nccl_table]()}
	// An old library lacks symbols too, but its version says more.
	missing := dlopen.Bind(unsafe.Pointer(lib.f), C.GoString(C.nccl_symbols()), file)
	var version C.int
	if lib.f.version != nil && C.nccl_version(lib.f, &version) == 0 {
		lib.version, lib.info.Version = int(version), versionText(int(version))
		if version < C.NCCL_OLDEST {
			return nil, search.Unusable(fmt.Errorf("%s is %s %s, which is too old",
				file.Path, search.Name, lib.info.Version))
		}
	}
	if missing != nil {
		return nil, search.Unusable(missing)
	}
	return lib, nil
}

// use makes device current for each later call.
func (l *library) use(device *cudahip.Device) { l.f.device = (*C.gpu_device)(device.Native()) }

// versionText reads a version code, which gained a digit with 2.9.
func versionText(code int) string {
	major := 10000
	if code < 2*major {
		major = 1000
	}
	return fmt.Sprintf("%d.%d.%d", code/major, code%major/100, code%100)
}

// check explains a result with the library's latest warning.
func (l *library) check(step string, code C.int) error {
	if code == 0 {
		return nil
	}
	text, _, _ := strings.Cut(C.GoString(C.nccl_error_string(l.f, code)), " (run with")
	warning := strings.TrimSpace(C.GoString(C.nccl_last_error(l.f, 0)))
	if warning != "" {
		text += ": " + warning
	}
	remedy := "NCCL_DEBUG=INFO shows more"
	// The second wording is that of 2.30 and later.
	if strings.Contains(warning, "Duplicate GPU") || strings.Contains(warning, "using the same GPU") {
		remedy = "start one rank a GPU, or pass --share-devices"
	}
	return fmt.Errorf("%s %s: %s: %s (%s)", l.info.Name, l.info.Version, step, text, remedy)
}
