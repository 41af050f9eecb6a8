// Command gorun-plugin-broken is the example backend with the fault that
// --backend-opt fault=NAME chooses. It shows what plugin check catches.
package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/plugins"
	"github.com/gorun-hpc/gorun/plugins/backend"

	"example.com/gorun-plugin-toy/toy"
)

func main() { plugins.Serve(broken{}) }

type broken struct{ toy.Backend }

func (b broken) Describe() backend.Description {
	d := b.Backend.Describe()
	d.Name = "broken"
	d.Options = append(d.Options, backend.Option{Name: "fault"})
	d.Capabilities = append(d.Capabilities, backend.Capability{Kind: backend.Broadcast},
		backend.Capability{Kind: backend.Barrier},
		backend.Capability{Kind: backend.AllReduce,
			Types:      []backend.Type{backend.Int32, backend.Uint32, backend.Int64, backend.BFloat16},
			Reductions: []backend.Reduction{backend.Sum, backend.Max}})
	return d
}

func (b broken) Open(ctx context.Context, config backend.Config) (backend.Session, error) {
	if config.Options["fault"] == "open" && config.Rank == 1 {
		select {}
	}
	inner, err := b.Backend.Open(ctx, config)
	s := &session{Session: inner, config: config, fault: config.Options["fault"]}
	if err == nil && s.fault == "lost" {
		var shared []byte
		if shared, _, err = config.Host.Segment(ctx, "broken", 4096); err == nil {
			s.someoneAborted = (*atomic.Bool)(unsafe.Pointer(&shared[0]))
		}
	}
	return s, err
}

type session struct {
	backend.Session
	config backend.Config
	fault  string
	groups sync.Map
	// afterBatch says that the latest operation was a Batch.
	afterBatch     bool
	someoneAborted *atomic.Bool
}

// Alloc with the fault "alloc" drops its error.
func (s *session) Alloc(size int) (uint64, error) {
	addr, err := s.Session.Alloc(size)
	if s.fault == "alloc" {
		return addr, nil
	}
	return addr, err
}

// Poll with the fault "lost" takes a peer's abort for the end of the work.
func (s *session) Poll(event backend.Event) (bool, error) {
	if s.fault == "lost" && s.someoneAborted.Load() {
		return true, nil
	}
	return s.Session.Poll(event)
}

func (s *session) Abort(cause error) {
	switch s.fault {
	case "abort":
		select {}
	case "lost":
		s.someoneAborted.Store(true)
	}
	s.Session.Abort(cause)
}

func (s *session) Join(ctx context.Context, group backend.Group) (backend.Comm, error) {
	comm, err := s.Session.Join(ctx, group)
	s.groups.Store(comm, group)
	return comm, err
}

func (s *session) Submit(op *backend.Op) error {
	afterBatch := s.afterBatch
	s.afterBatch = op.Kind == backend.Batch
	switch {
	case op.Kind == backend.Record && s.fault == "event" && afterBatch: // as if transfers ran beside their stream
		idle, err := s.NewStream(backend.StreamConfig{})
		return errors.Join(err, s.Session.Submit(&backend.Op{Kind: backend.Record, Stream: idle, Event: op.Event}))
	case op.Kind == backend.Batch && s.fault == "order":
		sends := slices.DeleteFunc(slices.Clone(op.Transfers), func(t backend.Transfer) bool { return !t.Send })
		slices.Reverse(sends)
		receives := slices.DeleteFunc(op.Transfers, func(t backend.Transfer) bool { return t.Send })
		op.Transfers = append(sends, receives...)
	case op.Kind == backend.Copy && s.fault == "copy" && op.Dst.Space == backend.DeviceMemory &&
		op.Src.Space == backend.DeviceMemory:
		op.Dst.Size, op.Src.Size = roundedUp(op.Dst.Size), roundedUp(op.Src.Size)
	case op.Kind == backend.Barrier:
		return s.barrier(op)
	case op.Kind == backend.Wait && s.fault == "wait":
		return nil
	case op.Kind == backend.AllReduce && s.fault == "hang" && s.config.Rank == 1:
		select {}
	case op.Kind == backend.AllReduce && s.fault == "crash" && s.config.Rank == 1:
		panic("a deliberate fault")
	case op.Kind == backend.AllReduce:
		return s.allReduce(op)
	case op.Kind == backend.Broadcast:
		return s.broadcast(op)
	}
	return s.Session.Submit(op)
}

func roundedUp(size int) int { return size + size%2 }

func (s *session) Close() error {
	if s.fault == "close" && s.config.Rank == 1 {
		panic("a deliberate fault")
	}
	return s.Session.Close()
}

func (s *session) group(op *backend.Op) backend.Group {
	group, _ := s.groups.Load(op.Comm)
	return group.(backend.Group)
}
