package sdma

// A stream that waits for a peer must hold up nothing else in the process. This
// file removes two ways in which the runtimes would let it.

import (
	"errors"

	"github.com/gorun-hpc/gorun/internal/devices"
	"github.com/gorun-hpc/gorun/internal/gpu"
)

// loadRuntime asks for more hardware queues, unless the launcher has. With CUDA's default a fourth waiting
// stream stops the copies of all others, and with HIP's a fifth stream runs in turn with one of the first four.
func loadRuntime() (*gpu.Runtime, error) {
	platform, set := gpu.Detect()
	if err := gpu.SetDefaults(devices.ManyQueues(set.Vendor)); err != nil {
		return nil, err
	}
	return gpu.Load(platform)
}

// reserveStreams grows CUDA's pool of streams now. Growing it waits for the whole
// device, which later may be waiting for the operation that needs the new stream.
func reserveStreams(device *gpu.Device) error {
	if device.Runtime.Platform != gpu.CUDA {
		return nil
	}
	var streams []gpu.Stream
	var err error
	for len(streams) < 128 && err == nil {
		var stream gpu.Stream
		if stream, err = device.NewStream(true); err == nil {
			streams = append(streams, stream)
		}
	}
	for _, stream := range streams {
		err = errors.Join(err, device.DestroyStream(stream))
	}
	return err
}
