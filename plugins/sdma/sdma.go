// Package sdma is a backend that moves data between the GPUs of one node with
// their copy engines, and leaves the compute units to the program. It runs on
// CUDA and HIP. Import it to run it inside the rank:
//
//	import _ "github.com/gorun-hpc/gorun/plugins/sdma"
package sdma

// Every operation is one or more exchanges, in which each member sends at most
// one range to each other member. Submit turns an exchange into copies, stores
// and waits on the operation's stream, and needs nothing from the peers' hosts:
//
//   - a link moves one range, through slots that one end lends to the other (link.go);
//   - a lane holds the links' flags and slots, for one exchange at a time (lane.go);
//   - a team's ledger tells all members the lane of each exchange (team.go, ledger.go).

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/device/dlopen"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const name = "sdma"

// maxRanks is the number of bits in a set of ranks.
const maxRanks = 64

func init() { backend.Register(name, New()) }

// New returns the backend.
func New() backend.Backend { return sdma{} }

type sdma struct{}

func (sdma) Describe() backend.Description {
	d := cudahip.Describe()
	d.Name, d.Summary, d.Priority = name, "copy engines of NVIDIA and AMD GPUs, within one node", 20
	d.SingleNode, d.SharesDevices, d.Options = true, true, slices.Clone(options)
	for kind := backend.AllReduce; kind <= backend.Batch; kind++ {
		d.Capabilities = append(d.Capabilities, backend.Capability{Kind: kind})
	}
	return d
}

func (sdma) Probe(_ context.Context, options map[string]string) backend.Status {
	if _, err := parseSettings(options); err != nil {
		return backend.Status{Reason: err.Error(), Remedy: "correct the --backend-opt"}
	}
	runtime, err := loadRuntime()
	if err != nil {
		return dlopen.Status(err)
	}
	return dlopen.Status(nil, runtime.Library)
}

func (sdma) Open(_ context.Context, config backend.Config) (backend.Session, error) {
	if other := slices.IndexFunc(config.Nodes, func(node int) bool { return node != config.Nodes[0] }); other >= 0 {
		return nil, fmt.Errorf("sdma: copy engines reach only the GPUs of one node, "+
			"and ranks 0 and %d are on different nodes: use --backend nccl", other)
	}
	if config.Size > maxRanks {
		return nil, fmt.Errorf("sdma: at most %d ranks are supported, not %d: use --backend nccl",
			maxRanks, config.Size)
	}
	settings, err := parseSettings(config.Options)
	if err != nil {
		return nil, fmt.Errorf("sdma: %w", err)
	}
	runtime, err := loadRuntime()
	if err != nil {
		return nil, fmt.Errorf("sdma: %w", err)
	}
	base, err := runtime.OpenSession(config)
	if err != nil {
		return nil, fmt.Errorf("sdma: %w", err)
	}
	return newSession(base, config, settings), nil
}

// A stream that waits for a peer must hold up nothing else in the process. The
// functions below remove two ways in which the runtimes would let it.

// loadRuntime asks for more hardware queues, unless the launcher has. With CUDA's default a fourth waiting
// stream stops the copies of all others, and with HIP's a fifth stream runs in turn with one of the first four.
func loadRuntime() (*cudahip.Runtime, error) {
	platform, set := cudahip.Detect()
	if err := cudahip.SetDefaults(discover.ManyQueues(set.Vendor)); err != nil {
		return nil, err
	}
	return cudahip.Load(platform)
}

// reserveStreams grows CUDA's pool of streams now. Growing it waits for the whole
// device, which later may be waiting for the operation that needs the new stream.
func reserveStreams(device *cudahip.Device) error {
	if device.Runtime.Platform != cudahip.CUDA {
		return nil
	}
	var streams []cudahip.Stream
	var err error
	for len(streams) < 128 && err == nil {
		var stream cudahip.Stream
		if stream, err = device.NewStream(true); err == nil {
			streams = append(streams, stream)
		}
	}
	for _, stream := range streams {
		err = errors.Join(err, device.DestroyStream(stream))
	}
	return err
}
