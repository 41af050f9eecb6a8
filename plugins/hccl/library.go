package hccl

/*
#cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
#include "calls.h"
*/
import "C"

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/device/dlopen"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// library is AscendCL and HCCL, loaded and initialised. The program may share
// AscendCL, so it is never finalised.
type library struct {
	info    []backend.Library
	devices int
	acl     *C.acl_table
	hccl    *C.hccl_table
}

func search(name, variable string, sonames ...string) dlopen.Search {
	s := dlopen.Search{
		Name: name, Variable: variable, Sonames: sonames,
		Install: "install a current CANN and source its set_env.sh",
	}
	for _, prefix := range []string{os.Getenv("ASCEND_HOME_PATH"), "/usr/local/Ascend/cann",
		"/usr/local/Ascend/ascend-toolkit/latest"} {
		s.Dirs = append(s.Dirs, filepath.Join(prefix, "lib64"))
	}
	return s
}

// bind relies on dlsym to look in a library's dependencies too: libhccl links
// libhcomm, which holds the communicators, and libascendcl links libacl_rt.
func (l *library) bind(search dlopen.Search, table unsafe.Pointer, symbols *C.char) error {
	file, err := search.Open()
	if err != nil {
		return err
	}
	if err := dlopen.Bind(table, C.GoString(symbols), file); err != nil {
		return search.Unusable(err)
	}
	l.info = append(l.info, backend.Library{Name: search.Name, Path: file.Path})
	return nil
}

func load() (*library, error) {
	l := &library{acl: dlopen.NewTable[C.acl_table](), hccl: dlopen.NewTable[C.hccl_table]()}
	err := l.bind(search("AscendCL", "GORUN_ASCENDCL_LIBRARY", "libascendcl.so", "libacl_rt.so"),
		unsafe.Pointer(l.acl), C.acl_symbols())
	if err == nil {
		err = l.bind(search("HCCL", "GORUN_HCCL_LIBRARY", "libhccl.so"), unsafe.Pointer(l.hccl), C.hccl_symbols())
	}
	if err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var count C.uint32_t
	code := C.acl_init(l.acl, nil)
	if code == 0 || code == C.k_ACL_ERROR_REPEAT_INITIALIZE {
		code = C.acl_device_count(l.acl, &count)
	}
	if err = l.checkACL("find the devices", code); err == nil && count == 0 {
		err = fmt.Errorf("%s shows no device", l.info[0].Path)
	}
	if err != nil {
		return nil, &dlopen.Error{Reason: err,
			Remedy: "check the NPU's driver with npu-smi info, and that ASCEND_RT_VISIBLE_DEVICES leaves a device"}
	}
	l.devices = int(count)
	return l, nil
}

// recent returns the calling thread's latest error message, ready to append.
func (l *library) recent() string {
	if text := strings.Join(strings.Fields(C.GoString(C.acl_recent_error(l.acl))), " "); text != "" {
		return ": " + text
	}
	return ""
}

// checkACL and checkHCCL run on the thread that made the call.
func (l *library) checkACL(step string, code C.int) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("AscendCL: %s: error %d%s", step, code, l.recent())
}

func (l *library) checkHCCL(step string, code C.int) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("HCCL: %s: %s (error %d)%s",
		step, C.GoString(C.hccl_error_string(l.hccl, code)), code, l.recent())
}
