package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/internal/plugin/proxy"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// These checks use sessions directly, since a program reaches their operations
// only with a driver of its own.

// bare is a session with one stream. It keeps its first error, after which it does nothing.
type bare struct {
	ctx     context.Context
	session backend.Session
	stream  backend.Stream
	event   backend.Event
	err     error
}

// withSessions opens n sessions on this rank's device, in a world of their own.
func (r *run) withSessions(n int, body func(page backend.Buffer, sessions []*bare) error) (err error) {
	place := r.control.Env
	if err := r.countJoin(); err != nil {
		return err
	}
	m, err := rankconn.Join(r.ctx, place)
	if err != nil {
		return err
	}
	defer m.Close()
	const pageSize = 64 << 10
	page := backend.Buffer{Space: backend.SharedMemory, Size: pageSize}
	if page.Host, page.Addr, err = m.Heap.Alloc(pageSize); err != nil {
		return err
	}
	defer m.Heap.Free(page.Addr) //nolint:errcheck // the block is this function's own
	var sessions []*bare
	for range n {
		b := &bare{ctx: r.ctx}
		if r.setup.Placement == env.PlacementPlugin {
			b.session, _, err = proxy.Open(r.ctx, m, place.Backend, m.Config())
		} else {
			linked := backend.Registered()[place.Backend]
			b.session, err = linked.Open(r.ctx, rankconn.Configure(linked.Describe(), m.Config()))
		}
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, unlessDemanded(b.session.Close())) }()
		if !r.setup.Backend.Synchronous {
			if b.stream, b.err = b.session.NewStream(backend.StreamConfig{}); b.err == nil {
				b.event, b.err = b.session.NewEvent()
			}
		}
		sessions = append(sessions, b)
		r.watchdog.Reset(r.timeout)
	}
	return r.each(1, func(int) error { return body(page, sessions) })
}

func (b *bare) submit(op backend.Op) backend.Op {
	op.Stream = b.stream
	if b.err == nil {
		b.err = b.session.Submit(&op)
	}
	return op
}

func (b *bare) reached() (done bool) {
	if b.err == nil {
		done, b.err = b.session.Poll(b.event)
	}
	return done
}

// finish waits until the stream is idle.
func (b *bare) finish() {
	b.submit(backend.Op{Kind: backend.Record, Event: b.event})
	for !b.reached() && b.err == nil {
		time.Sleep(time.Millisecond)
		b.err = context.Cause(b.ctx)
	}
}

func (r *run) declaresAll(kinds ...backend.Kind) error {
	for _, kind := range kinds {
		if r.setup.Backend.Synchronous || !r.setup.Backend.Supports(kind, 0, 0) {
			return skip("not declared")
		}
	}
	return nil
}

func checkSignals(r *run) error {
	if err := r.declaresAll(backend.Signal, backend.Await); err != nil {
		return err
	}
	return r.withSessions(1, func(page backend.Buffer, sessions []*bare) error {
		b, in, out := sessions[0], page.Slice(0, 4), page.Slice(64, 4)
		inWord, outWord := (*atomic.Uint32)(unsafe.Pointer(&in.Host[0])), (*atomic.Uint32)(unsafe.Pointer(&out.Host[0]))
		for _, value := range []uint32{1, 7, math.MaxInt32} {
			inWord.Store(value - 1)
			b.submit(backend.Op{Kind: backend.Await, Dst: in, Value: uint64(value)})
			b.submit(backend.Op{Kind: backend.Signal, Dst: out, Value: uint64(value)})
			time.Sleep(lateness)
			early := outWord.Load() == value
			inWord.Store(value)
			switch b.finish(); {
			case b.err != nil:
				return b.err
			case early:
				return fmt.Errorf("on rank %d, the stream passed an Await for %d while the word was less",
					r.rank, value)
			case outWord.Load() != value:
				return fmt.Errorf("on rank %d, a Signal of %d stored %d", r.rank, value, outWord.Load())
			}
		}
		return nil
	})
}

// checkExport has one process write to memory that another has exported.
func checkExport(r *run) error {
	if err := r.declaresAll(backend.Export, backend.Import, backend.Unimport); err != nil {
		return err
	}
	if r.setup.Placement != env.PlacementPlugin {
		return skip("needs plugin processes")
	}
	return r.withSessions(2, func(page backend.Buffer, sessions []*bare) error {
		const offset, size = 1001, 100
		owner, importer, sent, got := sessions[0], sessions[1], page.Slice(0, size), page.Slice(size, size)
		copy(sent.Host, pattern(size, r.rank))
		addr, err := owner.session.Alloc(2 * offset)
		if err != nil {
			return err
		}
		part := backend.Buffer{Space: backend.DeviceMemory, Addr: addr + offset, Size: size}
		export := owner.submit(backend.Op{Kind: backend.Export, Src: part})
		if owner.err != nil {
			return owner.err
		}
		if whole := export.Dst; whole.Addr > part.Addr || whole.Addr+uint64(whole.Size) < part.Addr+size {
			return fmt.Errorf("on rank %d, Export named %d bytes at %#x, which do not hold %#x",
				r.rank, whole.Size, whole.Addr, part.Addr)
		}
		mapped := backend.Buffer{Space: backend.DeviceMemory, Size: export.Dst.Size}
		mapped.Addr = importer.submit(backend.Op{Kind: backend.Import, Handle: export.Handle, Dst: mapped}).Dst.Addr
		importer.submit(backend.Op{Kind: backend.Copy, Dst: mapped.Slice(int(part.Addr-export.Dst.Addr), size),
			Src: sent})
		importer.finish()
		importer.submit(backend.Op{Kind: backend.Unimport, Dst: mapped})
		owner.submit(backend.Op{Kind: backend.Copy, Dst: got, Src: part})
		owner.finish()
		if err := errors.Join(importer.err, owner.err); err != nil {
			return err
		}
		if !bytes.Equal(got.Host, sent.Host) {
			return fmt.Errorf("on rank %d, what one process wrote to imported memory did not reach its owner", r.rank)
		}
		return owner.session.Free(addr)
	})
}
