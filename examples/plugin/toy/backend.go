// Package toy is a complete gorun backend for an imaginary accelerator.
//
// It supplies the least that a backend can: memory, streams, send and receive.
// gorun builds every collective from those. Device memory is Go memory and a
// stream is a goroutine; a real backend calls its driver in the same places.
package toy

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	visibilityVariable = "TOY_VISIBLE_DEVICES"
	defaultMemoryMiB   = 1024
)

// Backend implements backend.Backend.
type Backend struct{}

// A program that imports this package runs the backend inside the rank.
func init() { backend.Register("toy", Backend{}) }

// Describe says what the backend runs on and what it can do.
func (Backend) Describe() backend.Description {
	return backend.Description{
		Name:    "toy",
		Summary: "an imaginary accelerator that can send and receive",

		Vendor:             "toy",
		Devices:            devices(),
		VisibilityVariable: visibilityVariable,
		Priority:           60,

		DeviceMemory:  true,
		SingleNode:    true,
		SharesDevices: true,
		Capabilities:  []backend.Capability{{Kind: backend.Batch}},
		Options:       []backend.Option{{Name: "toy.memory", Help: "device memory in MiB (default 1024)"}},
	}
}

// devices pretends that the machine has three. A real backend reads /dev or /sys, and loads no driver.
func devices() []backend.Device {
	visible, set := os.LookupEnv(visibilityVariable)
	if !set {
		visible = "0,1,2"
	}
	var found []backend.Device
	for id := range strings.FieldsFuncSeq(visible, func(r rune) bool { return r == ',' }) {
		found = append(found, backend.Device{ID: id, Model: "Toy 1", NUMANode: -1})
	}
	return found
}

// Probe is where a real backend opens its libraries, and passes on the loader's error.
func (Backend) Probe(_ context.Context, options map[string]string) backend.Status {
	if len(devices()) == 0 {
		return backend.Status{Reason: "no toy device is visible", Remedy: "unset " + visibilityVariable}
	}
	if _, err := memorySize(options); err != nil {
		return backend.Status{Reason: err.Error(), Remedy: "correct --backend-opt"}
	}
	return backend.Status{Ready: true}
}

// Open is where a real backend selects config.Device.
func (Backend) Open(_ context.Context, config backend.Config) (backend.Session, error) {
	capacity, err := memorySize(config.Options)
	if err != nil {
		return nil, err
	}
	s := &session{host: config.Host, memory: memory{free: capacity}, comms: map[backend.Comm]*comm{}}
	s.ctx, s.abort = context.WithCancelCause(context.Background())
	return s, nil
}

func memorySize(options map[string]string) (int, error) {
	text, set := options["toy.memory"]
	if !set {
		return defaultMemoryMiB << 20, nil
	}
	mib, err := strconv.ParseUint(text, 10, 20)
	if err != nil || mib == 0 {
		return 0, fmt.Errorf("toy.memory=%q is not a number of MiB", text)
	}
	return int(mib) << 20, nil
}
