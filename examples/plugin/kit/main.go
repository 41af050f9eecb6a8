// Command gorun-plugin-acme is a backend for a library that copies NCCL's interface.
//
// As it stands it drives NCCL itself, on NVIDIA's driver. To make it yours, change
// the table and the devices in this file, and the runtime's calls in runtime.go.
package main

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/plugins"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/ncclkit"
)

const (
	deviceFiles        = "/dev/nvidia[0-9]*"
	visibilityVariable = "CUDA_VISIBLE_DEVICES"
)

// table says how the library differs from NCCL. go doc ncclkit.Table has the other fields.
var table = ncclkit.Table{
	Search: ncclkit.Search{
		Name: "NCCL", Variable: "GORUN_ACME_LIBRARY", Install: "install NCCL",
		Sonames: []string{"libnccl.so.2"}, PipDirs: []string{"nvidia/nccl/lib"},
		Dirs: []string{"/usr/local/cuda/lib64"},
	},
	Prefix: "nccl",
	// Name here the functions that differ by more than the prefix. "" says that one is missing.
	Names:  map[string]string{},
	IDSize: 128,
	// Leave out what the library cannot reduce, and gorun does that on the host.
	Types: map[backend.Type]int{
		backend.Int8: 0, backend.Uint8: 1, backend.Int32: 2, backend.Uint32: 3, backend.Int64: 4, backend.Uint64: 5,
		backend.Float16: 6, backend.Float32: 7, backend.Float64: 8, backend.BFloat16: 9,
	},
	Reductions: map[backend.Reduction]int{
		backend.Sum: 0, backend.Prod: 1, backend.Max: 2, backend.Min: 3, backend.Avg: 4,
	},
}

func main() { plugins.Serve(kitBackend{}) }

type kitBackend struct{}

func (kitBackend) Describe() backend.Description {
	return table.Describe(backend.Description{
		Name:               "acme",
		Summary:            "devices with a library like NCCL",
		Vendor:             "acme",
		Devices:            devices(),
		VisibilityVariable: visibilityVariable,
		Priority:           40,
		SharesDevices:      true,
	})
}

// devices lists them in the runtime's order, without loading it.
func devices() (found []backend.Device) {
	visible, restricted := os.LookupEnv(visibilityVariable)
	ids := strings.FieldsFunc(visible, func(r rune) bool { return r == ',' })
	if !restricted {
		files, _ := filepath.Glob(deviceFiles) // fails only for a bad pattern
		for i := range files {
			ids = append(ids, strconv.Itoa(i))
		}
	}
	for _, id := range ids {
		found = append(found, backend.Device{ID: id, Model: "GPU", NUMANode: -1})
	}
	return found
}

func (kitBackend) Probe(context.Context, map[string]string) backend.Status {
	runtime, err := loadRuntime()
	if err != nil {
		return ncclkit.Status(err)
	}
	library, err := table.Load()
	if err != nil {
		return ncclkit.Status(err, runtime)
	}
	return ncclkit.Status(nil, runtime, library.Info)
}

func (kitBackend) Open(_ context.Context, config backend.Config) (backend.Session, error) {
	device, err := openDevice(config.Device)
	if err != nil {
		return nil, err
	}
	library, err := table.Load()
	if err != nil {
		return nil, err
	}
	return library.NewSession(config, ncclkit.NewDevice(device)), nil
}
