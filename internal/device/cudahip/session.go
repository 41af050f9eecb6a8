package cudahip

/*
#include "../basesession/hostcopy.h"
#include "calls.h"

static int enqueue_host_copy(const gpu_device *d, gpu_handle stream, gpu_handle dst, gpu_handle src, size_t size) {
	host_copy *copy = new_host_copy(dst, src, size);
	int code = copy ? gpu_stream_call(d, stream, run_host_copy, copy) : GPU_OUT_OF_MEMORY;
	if (code)
		free(copy);
	return code;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/device/basesession"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Capabilities lists the optional kinds that [Session.Submit] takes.
var Capabilities = []backend.Capability{
	{Kind: backend.Signal}, {Kind: backend.Await}, {Kind: backend.Export}, {Kind: backend.Import},
	{Kind: backend.Unimport},
}

// Session is the device half of a backend.Session: all but Join, Leave and
// communication. A backend embeds it, and hands it the kinds from Copy on.
type Session struct {
	*basesession.Session
	Device *Device

	words   wordSet
	mu      sync.Mutex
	imports map[uint64]int
}

// NewSession serves one rank on the device.
func NewSession(device *Device) *Session {
	s := &Session{Device: device, imports: map[uint64]int{}}
	s.Session = basesession.NewSession(driver{device, &s.words})
	return s
}

// Submit takes Copy, Record, Wait and the kinds in [Capabilities].
func (s *Session) Submit(op *backend.Op) error {
	if err := s.Err(); err != nil {
		return err
	}
	switch op.Kind {
	case backend.Signal:
		return s.signal(op)
	case backend.Await:
		return s.await(op)
	case backend.Export:
		return s.export(op)
	case backend.Import:
		return s.importMemory(op)
	case backend.Unimport:
		return s.unimport(op.Dst.Addr)
	}
	return s.Session.Submit(op)
}

// Close implements backend.Session. If the streams do not drain, it leaves everything to the process's exit.
func (s *Session) Close() error {
	if !s.Drain() {
		s.Abandon()
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.words.close(s.Device)
	for base, count := range s.imports {
		for range count {
			err = errors.Join(err, s.Device.Unimport(base))
		}
	}
	clear(s.imports)
	return errors.Join(err, s.Session.Close())
}

// Abandon, after Drain, ends a session whose device is stuck without calling the runtime.
func (s *Session) Abandon() { s.words.forget() }

// driver fits a Device to basesession.Driver.
type driver struct {
	*Device
	words *wordSet
}

func (d driver) NewStream(config backend.StreamConfig) (Stream, error) {
	if config.Default {
		return 0, nil
	}
	return d.Device.NewStream(config.HighPriority)
}

func (d driver) Record(stream Stream, event Event) error {
	return d.check("record an event", C.gpu_record_uncaptured(d.c, C.gpu_handle(event), C.gpu_handle(stream)))
}

func (d driver) Wait(stream Stream, event Event) error {
	return d.check("make a stream wait", C.gpu_wait_uncaptured(d.c, C.gpu_handle(stream), C.gpu_handle(event)))
}

func (d driver) Copy(stream Stream, dst, src backend.Buffer) error {
	to, from := basesession.Address(dst), basesession.Address(src)
	if dst.Space == backend.DeviceMemory || src.Space == backend.DeviceMemory {
		return d.Device.Copy(stream, to, from, dst.Size)
	}
	return d.check("enqueue a host copy",
		C.enqueue_host_copy(d.c, C.gpu_handle(stream), C.gpu_handle(to), C.gpu_handle(from), C.size_t(dst.Size)))
}

func (d driver) AllocPinned(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("map a copy buffer: %w", err)
	}
	// After a fork, a write here would move the parent off the pages that the device sees.
	if err = unix.Madvise(memory, unix.MADV_DONTFORK); err == nil {
		_, err = d.Register(memory)
	}
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(memory))
	}
	return memory, nil
}

func (d driver) FreePinned(memory []byte) error {
	if err := d.Unregister(memory); err != nil {
		return err
	}
	return unix.Munmap(memory)
}

func (d driver) Unblock([]Stream) { d.words.release() }
