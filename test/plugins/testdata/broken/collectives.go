package main

import (
	"errors"
	"math"
	"time"

	"github.com/gorun-hpc/gorun/internal/reduce/serial"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// broadcast with the fault "stream" runs beside the operation's stream, which only waits for its end.
func (s *session) broadcast(op *backend.Op) error {
	group, data := s.group(op), op.Dst
	switch s.fault {
	case "overrun":
		data.Size = roundedUp(data.Size)
	case "large":
		data.Size %= 1 << 22
	}
	batch := backend.Op{Kind: backend.Batch, Stream: op.Stream, Comm: op.Comm}
	for peer := range group.Members {
		if peer != group.Rank && (peer == op.Root || group.Rank == op.Root) {
			batch.Transfers = append(batch.Transfers,
				backend.Transfer{Send: group.Rank == op.Root, Peer: peer, Buffer: data})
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

func onHost(data []byte) backend.Buffer { return backend.Buffer{Host: data, Size: len(data)} }

// barrier with the fault "barrier" waits only for the ranks below.
func (s *session) barrier(op *backend.Op) error {
	group := s.group(op)
	batch := backend.Op{Kind: backend.Batch, Stream: op.Stream, Comm: op.Comm}
	for peer := range group.Members {
		for _, send := range []bool{true, false} {
			if peer != group.Rank && (s.fault != "barrier" || send == (peer > group.Rank)) {
				batch.Transfers = append(batch.Transfers,
					backend.Transfer{Send: send, Peer: peer, Buffer: onHost(make([]byte, 1))})
			}
		}
	}
	return s.Session.Submit(&batch)
}

// allReduce gathers on the host and reduces there.
func (s *session) allReduce(op *backend.Op) error {
	group := s.group(op)
	parts := make([][]byte, len(group.Members))
	batch := backend.Op{Kind: backend.Batch, Stream: op.Stream, Comm: op.Comm}
	for peer := range parts {
		if parts[peer] = make([]byte, op.Src.Size); peer != group.Rank {
			batch.Transfers = append(batch.Transfers,
				backend.Transfer{Send: true, Peer: peer, Buffer: op.Src},
				backend.Transfer{Peer: peer, Buffer: onHost(parts[peer])})
		}
	}
	copyOnStream := func(dst, src backend.Buffer) error {
		return s.Session.Submit(&backend.Op{Kind: backend.Copy, Stream: op.Stream, Dst: dst, Src: src})
	}
	if s.fault == "in place" { // clears the output before it reads the input
		if err := copyOnStream(op.Dst, onHost(make([]byte, op.Dst.Size))); err != nil {
			return err
		}
	}
	event, err := s.NewEvent()
	err = errors.Join(err, s.Session.Submit(&batch), copyOnStream(onHost(parts[group.Rank]), op.Src),
		s.Session.Submit(&backend.Op{Kind: backend.Record, Stream: op.Stream, Event: event}))
	for done := false; !done && err == nil; time.Sleep(100 * time.Microsecond) {
		done, err = s.Session.Poll(event)
	}
	if err != nil {
		return err
	}
	result := onHost(s.reduce(op.Type, op.Reduction, parts))
	if s.fault == "input" { // works in the input
		err = copyOnStream(op.Src, result)
	}
	return errors.Join(err, copyOnStream(op.Dst, result))
}

func (s *session) reduce(t backend.Type, r backend.Reduction, parts [][]byte) []byte {
	switch {
	case s.fault == "sum": // leaves out the last element of the last rank
		clear(parts[len(parts)-1][len(parts[0])-t.Size():])
	case s.fault == "signed" && t == backend.Uint32:
		t = backend.Int32
	}
	result := serial.Reduce(t, r, parts)
	for i := range len(result) / t.Size() {
		switch {
		case s.fault == "rounding" && t == backend.BFloat16 && r == backend.Sum: // cuts a float32 short
			var sum float32
			for _, part := range parts {
				sum += float32(serial.Float(t, part, i))
			}
			serial.SetBits(t, result, i, uint64(math.Float32bits(sum)>>16))
		case s.fault == "double" && t == backend.Int64: // passes through a float64
			serial.SetBits(t, result, i, uint64(int64(float64(int64(serial.Bits(t, result, i))))))
		}
	}
	return result
}
