package gpu

/*
#include "calls.h"

typedef struct {
	gpu_handle dst, src;
	size_t size;
} host_copy;

static void run_host_copy(void *data) {
	host_copy *copy = data;
	memmove((void *)(uintptr_t)copy->dst, (void *)(uintptr_t)copy->src, copy->size);
	free(copy);
}

static int enqueue_host_copy(const gpu_device *d, gpu_handle stream, gpu_handle dst, gpu_handle src, size_t size) {
	host_copy *copy = malloc(sizeof *copy);
	if (!copy)
		return GPU_OUT_OF_MEMORY;
	*copy = (host_copy){dst, src, size};
	int code = gpu_stream_call(d, stream, run_host_copy, copy);
	if (code)
		free(copy);
	return code;
}
*/
import "C"

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

const bounceSize = 8 << 20

// copy keeps stream order without waiting for the stream. The runtimes do
// neither for unpinned host memory: they may read it at once, or block until the
// stream gets there. Pinning is no way out, since the shared heap gives pages
// back. So on a busy stream the bytes pass through a pinned buffer of that stream.
func (s *Session) copy(stream Stream, dst, src backend.Buffer) error {
	d := s.Device
	toDevice, fromDevice := dst.Space == backend.DeviceMemory, src.Space == backend.DeviceMemory
	if dst.Size == 0 {
		return nil
	}
	if toDevice && fromDevice {
		return d.Copy(stream, dst.Addr, src.Addr, dst.Size)
	}
	idle, err := d.Idle(stream)
	switch {
	case errors.Is(err, backend.ErrCapturing):
		return fmt.Errorf("%w: a copy with host memory cannot be captured into a graph; make it before or after the capture", backend.ErrRefused)
	case err != nil:
		return err
	case !toDevice && !fromDevice:
		return s.hostCopy(stream, address(dst), address(src), dst.Size)
	case idle:
		return d.Copy(stream, address(dst), address(src), dst.Size)
	}
	bounce, err := s.bounce(stream)
	first, second := s.hostCopy, d.Copy
	if fromDevice {
		first, second = second, first
	}
	for offset := 0; offset < dst.Size && err == nil; offset += bounceSize {
		size := min(bounceSize, dst.Size-offset)
		if err = first(stream, bounce, address(src)+uint64(offset), size); err == nil {
			err = second(stream, address(dst)+uint64(offset), bounce, size)
		}
	}
	return err
}

func address(buffer backend.Buffer) uint64 {
	if buffer.Space == backend.DeviceMemory {
		return buffer.Addr
	}
	return HostAddress(buffer.Host)
}

func (s *Session) hostCopy(stream Stream, dst, src uint64, size int) error {
	d := s.Device
	return d.check("enqueue a host copy", C.enqueue_host_copy(&d.c, C.gpu_handle(stream), C.gpu_handle(dst), C.gpu_handle(src), C.size_t(size)))
}

func (s *Session) bounce(stream Stream) (uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bounces[stream] == nil {
		memory, err := unix.Mmap(-1, 0, bounceSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
		if err != nil {
			return 0, fmt.Errorf("gpu: map a copy buffer: %w", err)
		}
		if _, err := s.Device.Register(memory); err != nil {
			return 0, errors.Join(err, unix.Munmap(memory))
		}
		s.bounces[stream] = memory
	}
	return HostAddress(s.bounces[stream]), nil
}

func (s *Session) freeBounce(memory []byte) error {
	if err := s.Device.Unregister(memory); err != nil {
		return err
	}
	return unix.Munmap(memory)
}
