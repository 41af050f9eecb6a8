package sdma

// A stream that waits for a peer must hold up nothing else in the process. This
// file removes two ways in which the CUDA driver would let it.

import (
	"errors"
	"os"

	"github.com/gorun-hpc/gorun/internal/gpu"
)

// varQueues sets the number of hardware queues on which CUDA places a context's
// streams. With the default, a fourth waiting stream stops the copies of all others.
// Each queue makes a context slower to create, so sdma does not ask for the most, 32.
const varQueues = "CUDA_DEVICE_MAX_CONNECTIONS"

func loadRuntime() (*gpu.Runtime, error) {
	platform, _ := gpu.Detect()
	if platform == gpu.CUDA && os.Getenv(varQueues) == "" {
		if err := os.Setenv(varQueues, "16"); err != nil {
			return nil, err
		}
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
