// Command gorun-plugin-broken is the example backend with the fault that
// --backend-opt fault=NAME chooses. It shows what plugin check catches.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"time"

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
		backend.Capability{Kind: backend.AllReduce, Types: []backend.Type{backend.Int32},
			Reductions: []backend.Reduction{backend.Sum}})
	return d
}

func (b broken) Open(ctx context.Context, config backend.Config) (backend.Session, error) {
	if config.Options["fault"] == "open" && config.Rank == 1 {
		select {}
	}
	inner, err := b.Backend.Open(ctx, config)
	return &session{Session: inner, config: config, fault: config.Options["fault"]}, err
}

type session struct {
	backend.Session
	config backend.Config
	fault  string
	groups sync.Map
}

func (s *session) Join(ctx context.Context, group backend.Group) (backend.Comm, error) {
	comm, err := s.Session.Join(ctx, group)
	s.groups.Store(comm, group)
	return comm, err
}

func (s *session) Submit(op *backend.Op) error {
	switch {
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

// broadcast with the fault "stream" runs beside the operation's stream, which only waits for its end.
func (s *session) broadcast(op *backend.Op) error {
	group := s.group(op)
	batch := backend.Op{Kind: backend.Batch, Stream: op.Stream, Comm: op.Comm}
	for peer := range group.Members {
		if peer != group.Rank && (peer == op.Root || group.Rank == op.Root) {
			batch.Transfers = append(batch.Transfers,
				backend.Transfer{Send: group.Rank == op.Root, Peer: peer, Buffer: op.Dst})
		}
	}
	if s.fault != "stream" {
		return s.Session.Submit(&batch)
	}
	side, streamErr := s.NewStream(backend.StreamConfig{})
	end, eventErr := s.NewEvent()
	batch.Stream = side
	return errors.Join(streamErr, eventErr, s.Session.Submit(&batch),
		s.Session.Submit(&backend.Op{Kind: backend.Record, Stream: side, Event: end}),
		s.Session.Submit(&backend.Op{Kind: backend.Wait, Stream: op.Stream, Event: end}))
}

// allReduce gathers on the host and adds there. With the fault "sum" it leaves out the last element of the last rank.
func (s *session) allReduce(op *backend.Op) error {
	group := s.group(op)
	parts := make([][]byte, len(group.Members))
	host := func(rank int) backend.Buffer { return backend.Buffer{Host: parts[rank], Size: op.Src.Size} }
	batch := backend.Op{Kind: backend.Batch, Stream: op.Stream, Comm: op.Comm}
	for peer := range parts {
		if parts[peer] = make([]byte, op.Src.Size); peer != group.Rank {
			batch.Transfers = append(batch.Transfers,
				backend.Transfer{Send: true, Peer: peer, Buffer: op.Src},
				backend.Transfer{Peer: peer, Buffer: host(peer)})
		}
	}
	event, err := s.NewEvent()
	err = errors.Join(err, s.Session.Submit(&batch),
		s.Session.Submit(&backend.Op{Kind: backend.Copy, Stream: op.Stream, Dst: host(group.Rank), Src: op.Src}),
		s.Session.Submit(&backend.Op{Kind: backend.Record, Stream: op.Stream, Event: event}))
	for done := false; !done && err == nil; time.Sleep(100 * time.Microsecond) {
		done, err = s.Poll(event)
	}
	if err != nil {
		return err
	}
	if s.fault == "sum" {
		clear(parts[len(parts)-1][op.Src.Size-4:])
	}
	for _, part := range parts[1:] {
		for i := 0; i < len(part); i += 4 {
			binary.NativeEndian.PutUint32(parts[0][i:],
				binary.NativeEndian.Uint32(parts[0][i:])+binary.NativeEndian.Uint32(part[i:]))
		}
	}
	return s.Session.Submit(&backend.Op{Kind: backend.Copy, Stream: op.Stream, Dst: op.Dst, Src: host(0)})
}
