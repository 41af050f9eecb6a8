package sdma

// A stream that waits for a peer must hold up nothing else in the process. This
// file removes two ways in which the runtimes would let it.

import (
	"errors"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/internal/device/discover"
)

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
