//go:build cgo

package nccl

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/plugins/ncclkit"
)

const (
	// nonBlockingSince is the first release with non-blocking communicators, which can always be aborted.
	nonBlockingSince = 21400
	// Before flushesSince, destroying a communicator drops the sends that its proxy thread has not yet
	// taken up, although they are done on the device. No call waits for that thread, so it gets proxyDelay.
	flushesSince = 22400
	proxyDelay   = 200 * time.Millisecond
	// anyThreadSince is the first release whose non-blocking communicators may be called from any thread.
	// Earlier ones keep a call's background job in the state of the calling thread until that communicator's
	// next call, and crash if the thread calls another communicator first (NVIDIA/nccl issue 1605).
	anyThreadSince = 22700
)

// table serves NCCL and RCCL, which have the same symbols and values.
var table = ncclkit.Table{Prefix: "nccl", IDSize: 128, NonBlocking: true, Release: release, Remedy: remedy}

func load(platform cudahip.Platform) (*ncclkit.Library, error) {
	t := table
	t.Search = search(platform)
	return t.Load()
}

func search(platform cudahip.Platform) ncclkit.Search {
	if platform == cudahip.HIP {
		return ncclkit.Search{
			Name: "RCCL", Variable: "GORUN_RCCL_LIBRARY", Install: "install ROCm's rccl package, 2.14 or later",
			Sonames: []string{"librccl.so", "librccl.so.1"}, PipDirs: []string{"torch/lib"}, Dirs: cudahip.ROCmDirs(),
		}
	}
	s := ncclkit.Search{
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

func release(version int) ncclkit.Release {
	r := ncclkit.Release{
		Version: versionText(version), TooOld: version < nonBlockingSince, OneThread: version < anyThreadSince,
	}
	if version < flushesSince {
		r.DestroyDelay = proxyDelay
	}
	return r
}

// versionText reads a version code, which gained a digit with 2.9.
func versionText(code int) string {
	major := 10000
	if code < 2*major {
		major = 1000
	}
	return fmt.Sprintf("%d.%d.%d", code/major, code%major/100, code%100)
}

func remedy(warning string) string {
	// The second wording is that of 2.30 and later.
	if strings.Contains(warning, "Duplicate GPU") || strings.Contains(warning, "using the same GPU") {
		return "start one rank a GPU, or pass --share-devices"
	}
	return "NCCL_DEBUG=INFO shows more"
}
