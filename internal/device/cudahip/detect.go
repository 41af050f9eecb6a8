//go:build cgo

package cudahip

import (
	"errors"
	"os"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Detect returns the platform of this node's visible GPUs without loading a
// driver: HIP if all are AMD's, and otherwise CUDA.
func Detect() (Platform, discover.Set) {
	nvidia := discover.Find(discover.NVIDIA, os.LookupEnv)
	if len(nvidia.List) == 0 {
		if amd := discover.Find(discover.AMD, os.LookupEnv); len(amd.List) > 0 || amd.Installed > nvidia.Installed {
			return HIP, amd
		}
	}
	return CUDA, nvidia
}

// Describe returns what is common to the descriptions of GPU backends: the
// devices, the stream policy and a copy of [Capabilities] to append to. Where the
// files leave the devices uncertain, it asks the runtime if that has been loaded.
func Describe() backend.Description {
	platform, set := Detect()
	if r := loaded.Load(); set.Uncertain && r != nil && r.Platform == platform {
		if shown, err := r.identities(); err == nil {
			set.List = set.Identify(shown)
		}
	}
	description := backend.Description{
		Vendor: set.Vendor, Devices: set.List, VisibilityVariable: set.Variable,
		StreamPolicy: env.PolicyDedicated, DeviceMemory: true,
		Capabilities: append([]backend.Capability(nil), Capabilities...),
	}
	if platform == HIP {
		description.StreamPolicy = env.PolicyDefault
	}
	return description
}

// SetDefaults gives this process the variables that it lacks.
func SetDefaults(defaults map[string]string) (err error) {
	for name, value := range defaults {
		if _, set := os.LookupEnv(name); !set {
			err = errors.Join(err, os.Setenv(name, value))
		}
	}
	return err
}

// LoadDetected loads the platform that Detect chooses.
func LoadDetected() (*Runtime, error) {
	platform, _ := Detect()
	return Load(platform)
}

// OpenSession opens the rank's device. Where gorun saw no device and the driver
// has some, as under WSL, the node's ranks take them in turn.
func (r *Runtime) OpenSession(config backend.Config) (*Session, error) {
	ordinal := config.Device
	if ordinal == env.NoDevice && r.Devices > 0 {
		ordinal = config.LocalRank % r.Devices
	}
	device, err := r.Open(ordinal)
	if err != nil {
		return nil, err
	}
	return NewSession(device), nil
}
