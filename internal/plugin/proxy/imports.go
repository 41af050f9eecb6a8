package proxy

import (
	"fmt"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// keptImports is how many allocations stay mapped in the plugin. Mapping is
// slow, but a mapping keeps memory alive that the program has freed.
const keptImports = 256

// imports holds the program's allocations that the plugin has mapped.
type imports struct {
	byID map[uint64]*mapping
	// clock counts operations.
	clock uint64
	// lastUse holds, for each stream, an event after its last operation on an import.
	lastUse map[backend.Stream]backend.Event
}

type mapping struct {
	own    backend.Buffer
	remote uint64
	used   uint64
}

// translate returns the plugin's address for the program's memory. It exports
// on every call, since only the driver knows whether an address has been reused.
func (h *handOff) translate(b backend.Buffer) (uint64, error) {
	export := backend.Op{Kind: backend.Export, Src: b}
	if err := h.local.Submit(&export); err != nil {
		return 0, h.refuse(fmt.Sprintf("cannot reach this device memory (%v)", err))
	}
	whole, m := export.Dst, h.imports.byID[export.Value]
	if m == nil {
		// What overlaps a live allocation has been freed, so nothing uses it.
		if err := h.unimport(func(old *mapping) bool {
			return old.own.Addr < whole.Addr+uint64(whole.Size) && whole.Addr < old.own.Addr+uint64(old.own.Size)
		}); err != nil {
			return 0, err
		}
		mapped := backend.Op{Kind: backend.Import, Handle: export.Handle, Dst: backend.Buffer{Space: backend.DeviceMemory, Size: whole.Size}}
		if err := h.session.submitAtOnce(&mapped); err != nil && h.session.failed() {
			return 0, err
		} else if err != nil {
			return 0, h.refuse(fmt.Sprintf("cannot map this device memory (%v)", err))
		}
		if h.imports.byID == nil {
			h.imports.byID, h.imports.lastUse = map[uint64]*mapping{}, map[backend.Stream]backend.Event{}
		}
		m = &mapping{own: whole, remote: mapped.Dst.Addr}
		h.imports.byID[export.Value] = m
	}
	m.used = h.imports.clock
	return m.remote + (b.Addr - whole.Addr), nil
}

func (h *handOff) unimport(wanted func(*mapping) bool) error {
	for id, m := range h.imports.byID {
		if wanted(m) {
			delete(h.imports.byID, id)
			dst := backend.Buffer{Space: backend.DeviceMemory, Addr: m.remote, Size: m.own.Size}
			if err := h.session.submitAtOnce(&backend.Op{Kind: backend.Unimport, Dst: dst}); err != nil {
				return err
			}
		}
	}
	return nil
}

// markUse follows an operation on imported memory with its stream's lastUse event.
func (h *handOff) markUse(op *backend.Op) (err error) {
	imported := false
	for b := range buffers(op) {
		imported = imported || b.Caller && b.Size > 0
	}
	if !imported || h.session.description.Synchronous {
		return nil
	}
	event, known := h.imports.lastUse[op.Stream]
	if !known {
		if event, err = h.session.NewEvent(); err != nil {
			return err
		}
		h.imports.lastUse[op.Stream] = event
	}
	return h.session.forward(&backend.Op{Kind: backend.Record, Stream: op.Stream, Event: event})
}

// evict starts an operation. If there are too many imports and none is in use,
// it drops those that recent operations have not needed.
func (h *handOff) evict() error {
	h.imports.clock++
	if len(h.imports.byID) <= keptImports || h.session.description.Synchronous && h.session.users.Load() > 1 {
		return nil
	}
	for _, event := range h.imports.lastUse {
		if idle, err := h.session.Poll(event); !idle {
			return err
		}
	}
	return h.unimport(func(m *mapping) bool { return m.used+keptImports/2 < h.imports.clock })
}
