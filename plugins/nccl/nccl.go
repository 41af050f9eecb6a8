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
	"github.com/gorun-hpc/gorun/internal/device/dlopen"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

func init() { backend.Register("nccl", New()) }

// New returns the backend.
func New() backend.Backend { return ncclBackend{} }

type ncclBackend struct{}

// The other kinds come by gorun's fallback, as one group of sends and receives,
// which is how NCCL builds them too.
var kinds = []backend.Kind{
	backend.AllReduce, backend.Reduce, backend.Broadcast, backend.AllGather, backend.ReduceScatter,
	backend.AllGatherV, backend.ReduceScatterV, backend.Barrier, backend.Batch,
}

func (ncclBackend) Describe() backend.Description {
	d := cudahip.Describe()
	d.Name, d.Summary, d.Priority = "nccl", "NVIDIA GPUs through NCCL, AMD GPUs through RCCL", 50
	d.Ordered, d.SharesDevices = true, true
	for _, kind := range kinds {
		d.Capabilities = append(d.Capabilities, backend.Capability{Kind: kind})
	}
	return d
}

func (ncclBackend) Probe(context.Context, map[string]string) backend.Status {
	runtime, err := cudahip.LoadDetected()
	if err != nil {
		return dlopen.Status(err)
	}
	lib, err := load(runtime.Platform)
	if err != nil {
		return dlopen.Status(err, runtime.Library)
	}
	return dlopen.Status(nil, runtime.Library, lib.info)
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
	lib.use(device.Device)
	return &session{Session: device, lib: lib, host: config.Host, comms: map[backend.Comm]*communicator{}}, nil
}

// poseAsOwnHost is for ranks that share a GPU although the launcher counted one for each, as behind a wrapper.
func poseAsOwnHost(config backend.Config) error {
	host, defaults := discover.OwnHost(config.Rank, len(slices.Compact(slices.Clone(config.Nodes))) <= 1)
	return errors.Join(os.Setenv(discover.VarNCCLHost, host), cudahip.SetDefaults(defaults))
}
