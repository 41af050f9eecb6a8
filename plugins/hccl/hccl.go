//go:build cgo

// Package hccl is the backend for Ascend NPUs, through HCCL and AscendCL, which
// it opens with dlopen. It runs in gorun-plugin-hccl, or inside a rank that imports it:
//
//	import _ "github.com/gorun-hpc/gorun/plugins/hccl"
package hccl

import (
	"context"
	"os"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/devices"
	"github.com/gorun-hpc/gorun/internal/dl"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

func init() { backend.Register("hccl", New()) }

// New returns the backend.
func New() backend.Backend { return &hcclBackend{} }

type hcclBackend struct {
	// chip is a generation, known once a device is open.
	chip atomic.Int32
}

// generation is a family of chips that reduce the same types.
type generation int32

const (
	ascend950 generation = iota // the widest, assumed until a device is open
	atlasA2                     // and A3
	ascend910
)

// The A2 chips are 910B1 to 910B4, and the A3 chips 910_93xx. A plain 910B is of the first generation.
var atlasA2Name = regexp.MustCompile(`^Ascend910(B\d|_93)`)

// generationOf takes an unknown chip for the narrowest.
func generationOf(soc string) generation {
	switch {
	case strings.HasPrefix(soc, "Ascend950"):
		return ascend950
	case atlasA2Name.MatchString(soc):
		return atlasA2
	}
	return ascend910
}

// capabilities leaves to gorun's fallbacks what HCCL lacks: gather, the uneven
// kinds, which only some chips have, averages, and reductions of other types.
func (g generation) capabilities() []backend.Capability {
	all := []backend.Reduction{backend.Sum, backend.Prod, backend.Min, backend.Max}
	types := []backend.Type{backend.Int8, backend.Int32, backend.Int64, backend.Float16, backend.Float32}
	if g == ascend950 {
		types = append(types, backend.Uint64, backend.Float64)
	}
	var list []backend.Capability
	for _, kind := range []backend.Kind{backend.AllReduce, backend.Reduce, backend.ReduceScatter} {
		list = append(list, backend.Capability{Kind: kind, Types: types, Reductions: all})
		if g != ascend910 {
			list = append(list, backend.Capability{
				Kind: kind, Types: []backend.Type{backend.BFloat16}, Reductions: []backend.Reduction{backend.Sum, backend.Min, backend.Max},
			})
		}
	}
	for _, kind := range []backend.Kind{backend.Broadcast, backend.AllGather, backend.Scatter, backend.AllToAll, backend.Barrier, backend.Batch} {
		list = append(list, backend.Capability{Kind: kind})
	}
	return list
}

func (b *hcclBackend) Describe() backend.Description {
	set := devices.Find(devices.Ascend, os.LookupEnv)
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
		return dl.Status(err)
	}
	return dl.Status(nil, lib.info...)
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
