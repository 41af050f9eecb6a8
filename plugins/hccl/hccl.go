//go:build cgo

// Package hccl is the backend for Ascend NPUs, through HCCL and AscendCL, which
// it opens with dlopen. It runs in gorun-plugin-hccl, or inside a rank that imports it:
//
//	import _ "github.com/gorun-hpc/gorun/plugins/hccl"
package hccl

import (
	"context"
	"os"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/device/dlopen"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

func init() { backend.Register("hccl", New()) }

// New returns the backend.
func New() backend.Backend { return &hcclBackend{} }

type hcclBackend struct {
	// chip is a generation, known once a device is open.
	chip atomic.Int32
}

func (b *hcclBackend) Describe() backend.Description {
	set := discover.Find(discover.Ascend, os.LookupEnv)
	return backend.Description{
		Name: "hccl", Summary: "Ascend NPUs through HCCL", Priority: 50,
		Vendor: set.Vendor, Devices: set.List, VisibilityVariable: set.Variable,
		DeviceMemory: true, Ordered: true,
		Capabilities: generation(b.chip.Load()).capabilities(),
	}
}

func (b *hcclBackend) Probe(context.Context, map[string]string) backend.Status {
	lib, err := load()
	if err != nil {
		return dlopen.Status(err)
	}
	return dlopen.Status(nil, lib.info...)
}

func (b *hcclBackend) Open(_ context.Context, config backend.Config) (backend.Session, error) {
	lib, err := load()
	if err != nil {
		return nil, err
	}
	s, err := openSession(lib, config)
	if err != nil {
		return nil, err
	}
	b.chip.Store(int32(generationOf(s.device.soc)))
	return s, nil
}
