package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// releaseInterval is how often a failure is looked for on behalf of the program's streams.
const releaseInterval = 20 * time.Millisecond

// handOff lets the plugin work on the program's own device memory and streams.
//
// Memory is exported here and imported there. A stream gets a proxy stream in
// the plugin and a gate: the program's stream signals that it has come to the
// operation, the proxy runs it and signals back, and no host thread waits.
//
// The plugin's default stream is the proxy of the program's. Once the program has
// passed anything of its own, every operation on it crosses the gate, so the two act as one.
type handOff struct {
	session *session
	config  backend.Config
	// pluginDefault is nil until that stream has been asked for.
	pluginDefault atomic.Pointer[backend.Stream]

	mu sync.Mutex
	// local is a session of a linked backend, for the calls that must be made in this process.
	local         backend.Session
	proxies       map[backend.Stream]*proxy
	imports       imports
	stopReleasing func()
}

// proxy stands in for one stream of the program.
type proxy struct {
	// own is the program's stream, and stream the plugin's.
	own, stream backend.Stream
	gate        int
	count       uint32
}

// gateWord returns the word at an offset among the gates.
func (c *channel) gateWord(offset uint64) backend.Buffer {
	gates := unsafe.Slice((*byte)(unsafe.Pointer(&c.gates)), unsafe.Sizeof(c.gates))
	offset %= uint64(len(gates))
	return backend.Buffer{Space: backend.SharedMemory, Host: gates[offset:][:4], Addr: offset, Size: 4}
}

func (h *handOff) submit(original *backend.Op) error {
	op, err := h.prepare(original)
	if err != nil {
		return err
	}
	if !op.CallerStream {
		return errors.Join(h.session.forward(op), h.markUse(op))
	}
	// Only an asynchronous backend gets here, so calls are not concurrent.
	p, err := h.proxyFor(op.Stream)
	if err != nil {
		return err
	}
	entered := uint64(p.gate)*uint64(unsafe.Sizeof(gate{})) + uint64(unsafe.Offsetof(gate{}.entered))
	left := uint64(p.gate)*uint64(unsafe.Sizeof(gate{})) + uint64(unsafe.Offsetof(gate{}.left))
	count := uint64(p.count + 1)
	here := func(kind backend.Kind, word uint64) error {
		return h.local.Submit(&backend.Op{Kind: kind, Stream: p.own, CallerStream: true,
			Dst: h.session.channel.gateWord(word), Value: count})
	}
	there := func(kind backend.Kind, word uint64) error {
		return h.session.forward(&backend.Op{Kind: kind, Stream: p.stream,
			Dst: backend.Buffer{Space: gateMemory, Addr: word, Size: 4}, Value: count})
	}
	if err := here(backend.Signal, entered); errors.Is(err, backend.ErrCapturing) && op.Kind != backend.Record {
		return h.refuse("cannot be captured into a graph")
	} else if err != nil {
		return err
	}
	h.mu.Lock()
	p.count++
	h.mu.Unlock()
	op.Stream, op.CallerStream = p.stream, false
	err = errors.Join(there(backend.Await, entered), h.session.forward(op), h.markUse(op))
	if err != nil || op.Kind == backend.Record { // the program's stream has nothing to wait for
		return err
	}
	if err := there(backend.Signal, left); err != nil {
		return err
	}
	return here(backend.Await, left)
}

func (h *handOff) isDefault(stream backend.Stream) bool {
	known := h.pluginDefault.Load()
	return known != nil && *known == stream
}

// prepare returns a copy of op with the plugin's addresses.
func (h *handOff) prepare(original *backend.Op) (*backend.Op, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	d, op := &h.session.description, *original
	op.CallerStream = op.CallerStream || h.isDefault(op.Stream)
	if op.CallerStream && (d.Synchronous || !d.Supports(backend.Signal, 0, 0) || !d.Supports(backend.Await, 0, 0)) {
		return nil, h.refuse("cannot follow the program's own streams")
	}
	for b := range buffers(original) {
		if b.Caller && b.Size > 0 && !d.Supports(backend.Import, 0, 0) {
			return nil, h.refuse("cannot reach the program's own device memory")
		}
	}
	if err := h.openLocal(); err != nil {
		return nil, err
	}
	op.Transfers = slices.Clone(op.Transfers)
	if err := h.evict(); err != nil {
		return nil, err
	}
	for b := range buffers(&op) {
		if b.Caller && b.Size > 0 {
			addr, err := h.translate(*b)
			if err != nil {
				return nil, err
			}
			b.Addr = addr
		}
	}
	return &op, nil
}

func (h *handOff) refuse(what string) error {
	name := h.session.description.Name
	return fmt.Errorf("%w: in a plugin process, %s %s: link the backend into the program and use --placement rank",
		backend.ErrRefused, name, what)
}

// openLocal opens a linked backend of the plugin's vendor, the plugin's own if it can.
func (h *handOff) openLocal() error {
	if h.local != nil {
		return nil
	}
	linked, plugin := backend.Registered(), &h.session.description
	names := slices.Sorted(maps.Keys(linked))
	if own := slices.Index(names, plugin.Name); own > 0 {
		names[0], names[own] = names[own], names[0]
	}
	var failures error
	for _, name := range names {
		d := linked[name].Describe()
		if d.Vendor == "" || d.Vendor != plugin.Vendor ||
			!d.Supports(backend.Export, 0, 0) && !d.Supports(backend.Signal, 0, 0) {
			continue
		}
		local, err := linked[name].Open(context.Background(), rankconn.Configure(d, h.config))
		if err == nil {
			h.local, h.proxies = local, map[backend.Stream]*proxy{}
			h.imports.byID, h.imports.lastUse = map[uint64]*mapping{}, map[backend.Stream]backend.Event{}
			h.stopReleasing = every(releaseInterval, h.releaseOnFailure)
			return nil
		}
		failures = errors.Join(failures, fmt.Errorf("%s: %w", name, err))
	}
	if failures != nil {
		return fmt.Errorf("%w: cannot open the device in the program, to hand its memory and streams to the plugin: %w",
			backend.ErrRefused, failures)
	}
	return fmt.Errorf("%w: to pass its own device memory or stream to the %s plugin, "+
		"the program must link a backend for %s devices: import that backend's package, "+
		"or use Alloc and numbered streams", backend.ErrRefused, plugin.Name, plugin.Vendor)
}

func (h *handOff) proxyFor(own backend.Stream) (*proxy, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p := h.proxies[own]; p != nil {
		return p, nil
	}
	if len(h.proxies) == maxGates {
		return nil, h.refuse(fmt.Sprintf("follows at most %d of the program's streams", maxGates))
	}
	p := &proxy{own: own, stream: own, gate: len(h.proxies)}
	var err error
	if h.isDefault(own) {
		p.own, err = h.local.NewStream(backend.StreamConfig{Default: true})
	} else {
		p.stream, err = h.session.NewStream(backend.StreamConfig{HighPriority: true})
	}
	if err != nil {
		return nil, err
	}
	h.proxies[own] = p
	return p, nil
}

// releaseOnFailure runs by itself, since the program may be waiting for its stream and calling nothing.
// It acts again and again, since a late Signal of the plugin may set a word back.
func (h *handOff) releaseOnFailure() {
	if h.session.failed() {
		h.openGates()
	}
}

func (h *handOff) openGates() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, p := range h.proxies {
		h.session.channel.gates[p.gate].entered.Store(p.count)
		h.session.channel.gates[p.gate].left.Store(p.count)
	}
}

// close runs after the last submit, while the channel is still mapped.
func (h *handOff) close() error {
	if h.local == nil {
		return nil
	}
	h.openGates()
	defer h.stopReleasing()
	return h.local.Close()
}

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
		mapped := backend.Op{Kind: backend.Import, Handle: export.Handle,
			Dst: backend.Buffer{Space: backend.DeviceMemory, Size: whole.Size}}
		if err := h.session.submitAtOnce(&mapped); err != nil && h.session.failed() {
			return 0, err
		} else if err != nil {
			return 0, h.refuse(fmt.Sprintf("cannot map this device memory (%v)", err))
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
