package basesession

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

const bounceSize = 8 << 20

// Address returns a buffer's address as the runtimes take it. Host memory must not be on a goroutine's stack.
func Address(buffer backend.Buffer) uint64 {
	if buffer.Space == backend.DeviceMemory {
		return buffer.Addr
	}
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(buffer.Host))))
}

// copy keeps stream order without waiting for the stream. The runtimes do
// neither for unpinned host memory: they may read it at once, or block until the
// stream gets there. Pinning is no way out, since the shared heap gives pages
// back. So on a busy stream the bytes pass through a pinned buffer of that stream.
func (s *Session) copy(stream backend.Stream, dst, src backend.Buffer) error {
	toDevice, fromDevice := dst.Space == backend.DeviceMemory, src.Space == backend.DeviceMemory
	if dst.Size == 0 {
		return nil
	}
	if toDevice && fromDevice {
		return s.driver.Copy(stream, dst, src)
	}
	idle, err := s.driver.Idle(stream)
	switch {
	case errors.Is(err, backend.ErrCapturing):
		return fmt.Errorf("%w: a copy with host memory cannot be captured into a graph; "+
			"make it before or after the capture", backend.ErrRefused)
	case err != nil:
		return err
	case idle || toDevice == fromDevice:
		return s.driver.Copy(stream, dst, src)
	}
	bounce, err := s.bounce(stream)
	for offset := 0; offset < dst.Size && err == nil; offset += bounceSize {
		size := min(bounceSize, dst.Size-offset)
		pinned := backend.Buffer{Host: bounce[:size], Size: size}
		if err = s.driver.Copy(stream, pinned, src.Slice(offset, size)); err == nil {
			err = s.driver.Copy(stream, dst.Slice(offset, size), pinned)
		}
	}
	return err
}

func (s *Session) bounce(stream backend.Stream) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bounces[stream] == nil {
		memory, err := s.driver.AllocPinned(bounceSize)
		if err != nil {
			return nil, err
		}
		s.bounces[stream] = memory
	}
	return s.bounces[stream], nil
}
