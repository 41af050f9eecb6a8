package cudahip

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// This file passes a program's own memory and streams between two processes.

// wordSet holds the words of Signal and Await. Their pages stay pinned until
// Close, so they come from a segment and not from the heap.
type wordSet struct {
	mu      sync.Mutex
	pages   map[*byte]pinnedPage
	awaited map[*atomic.Uint32]uint32
}

type pinnedPage struct {
	addr uint64
	// owned is false if another session of the process pinned the page.
	owned bool
}

// address needs w.mu.
func (w *wordSet) address(d *Device, word []byte) (uint64, error) {
	offset := int(HostAddress(word)) % os.Getpagesize()
	start := (*byte)(unsafe.Add(unsafe.Pointer(&word[0]), -offset))
	page, ok := w.pages[start]
	if !ok {
		memory := unsafe.Slice(start, os.Getpagesize())
		addr, err := d.Register(memory)
		page.owned = err == nil
		if refusal, ok := errors.AsType[*Error](err); ok && refusal.Code == C.GPU_ALREADY_REGISTERED {
			addr, err = d.registered(memory)
		}
		if err != nil {
			return 0, err
		}
		if w.pages == nil {
			w.pages, w.awaited = map[*byte]pinnedPage{}, map[*atomic.Uint32]uint32{}
		}
		page.addr = addr
		w.pages[start] = page
	}
	return page.addr + uint64(offset), nil
}

// release raises each word to the last value that a stream awaits.
func (w *wordSet) release() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for word, value := range w.awaited {
		if int32(word.Load()-value) < 0 {
			word.Store(value)
		}
	}
}

// forget stops release from touching words whose memory is about to go.
func (w *wordSet) forget() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.awaited)
}

func (w *wordSet) close(d *Device) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for start, page := range w.pages {
		if page.owned {
			err = errors.Join(err, d.Unregister(unsafe.Slice(start, os.Getpagesize())))
		}
	}
	w.pages, w.awaited = nil, nil
	return err
}

func (s *Session) signal(op *backend.Op) error {
	d := s.Device
	s.words.mu.Lock()
	addr, err := s.words.address(d, op.Dst.Host)
	s.words.mu.Unlock()
	if err != nil {
		return err
	}
	return d.check("enqueue a store",
		C.gpu_write_uncaptured(d.c, C.gpu_handle(op.Stream), C.gpu_handle(addr), C.uint32_t(op.Value)))
}

func (s *Session) await(op *backend.Op) error {
	s.words.mu.Lock()
	addr, err := s.words.address(s.Device, op.Dst.Host)
	if err == nil {
		s.words.awaited[(*atomic.Uint32)(unsafe.Pointer(&op.Dst.Host[0]))] = uint32(op.Value)
	}
	s.words.mu.Unlock()
	// An abort from here on finds the word, and an earlier one shows now.
	if err = errors.Join(err, s.Err()); err != nil {
		return err
	}
	return s.Device.WaitValue(op.Stream, addr, AtLeast, uint32(op.Value))
}

func (s *Session) export(op *backend.Op) error {
	allocation, err := s.Device.Allocation(op.Src.Addr)
	if err != nil {
		return fmt.Errorf("%w: %#x is not device memory (%w)", backend.ErrRefused, op.Src.Addr, err)
	}
	handle, err := s.Device.Export(allocation.Base)
	if err == nil && op.Src.Addr+uint64(op.Src.Size) > allocation.Base+uint64(allocation.Size) {
		err = fmt.Errorf("%d bytes at %#x do not lie in one allocation", op.Src.Size, op.Src.Addr)
	}
	if err != nil {
		return fmt.Errorf("%w: this device memory cannot be shared with a plugin process (%w); "+
			"take it from a plain allocation, not from a pool or expandable segments, or use --placement rank",
			backend.ErrRefused, err)
	}
	op.Dst = backend.Buffer{Space: backend.DeviceMemory, Caller: op.Src.Caller,
		Addr: allocation.Base, Size: allocation.Size}
	op.Handle, op.Value = append(op.Handle[:0], handle[:]...), allocation.ID
	return nil
}

func (s *Session) importMemory(op *backend.Op) error {
	if len(op.Handle) != len(IPCHandle{}) {
		return fmt.Errorf("%w: a memory handle has %d bytes, not %d",
			backend.ErrRefused, len(IPCHandle{}), len(op.Handle))
	}
	base, err := s.Device.Import(IPCHandle(op.Handle))
	if err != nil {
		return fmt.Errorf("%w: the plugin cannot map the program's memory (%w); use --placement rank",
			backend.ErrRefused, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.imports[base]++
	op.Dst.Addr = base
	return nil
}

func (s *Session) unimport(base uint64) error {
	s.mu.Lock()
	known := s.imports[base] > 0
	if known {
		s.imports[base]--
	}
	s.mu.Unlock()
	if !known {
		return fmt.Errorf("%w: %#x was not imported", backend.ErrRefused, base)
	}
	return s.Release(func() error { return s.Device.Unimport(base) })
}
