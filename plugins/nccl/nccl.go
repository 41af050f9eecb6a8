//go:build cgo

// Package nccl is the backend for NVIDIA's NCCL and AMD's RCCL, which it opens
// with dlopen. It runs in gorun-plugin-nccl, or inside a rank that imports it:
//
//	import _ "github.com/gorun-hpc/gorun/plugins/nccl"
package nccl

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/ncclkit"
)

func init() { backend.Register("nccl", New()) }

// New returns the backend.
func New() backend.Backend { return ncclBackend{} }

type ncclBackend struct{}

func (ncclBackend) Describe() backend.Description {
	d := cudahip.Describe()
	d.Name, d.Summary, d.Priority = "nccl", "NVIDIA GPUs through NCCL, AMD GPUs through RCCL", 50
	d.SharesDevices = true
	return table.Describe(d)
}

func (ncclBackend) Probe(context.Context, map[string]string) backend.Status {
	runtime, err := cudahip.LoadDetected()
	if err != nil {
		return ncclkit.Status(err)
	}
	lib, err := load(runtime.Platform)
	if err != nil {
		return ncclkit.Status(err, runtime.Library)
	}
	return ncclkit.Status(nil, runtime.Library, lib.Info)
}

func (ncclBackend) Open(_ context.Context, config backend.Config) (backend.Session, error) {
	runtime, err := cudahip.LoadDetected()
	if err != nil {
		return nil, err
	}
	if config.ShareDevices && config.LocalSize > runtime.Devices {
		if err := poseAsOwnHost(config); err != nil {
			return nil, err
		}
	}
	lib, err := load(runtime.Platform)
	if err != nil {
		return nil, err
	}
	device, err := runtime.OpenSession(config)
	if err != nil {
		return nil, err
	}
	return lib.NewSession(config, gpu{device}), nil
}

// gpu is a device that also hands memory and streams between processes, and knows graph capture.
type gpu struct{ *cudahip.Session }

func (g gpu) Enter() func() {
	before := g.Device.Enter()
	return func() { g.Device.Leave(before) }
}

// poseAsOwnHost is for ranks that share a GPU although the launcher counted one for each, as behind a wrapper.
func poseAsOwnHost(config backend.Config) error {
	host, defaults := discover.OwnHost(config.Rank, len(slices.Compact(slices.Clone(config.Nodes))) <= 1)
	return errors.Join(os.Setenv(discover.VarNCCLHost, host), cudahip.SetDefaults(defaults))
}
