package proxy

import (
	"encoding/binary"
	"errors"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// A message is a run of varints. A reader ignores fields past those it knows,
// and reads missing ones as zero, so a message can grow at its end.
//
//	queue: for a Record its count, operation (whose Event is a slot)
//	call:  verb, the call ring's epoch, arguments
//	reply: error, results
type verb uint64

const (
	verbAlloc     verb = iota + 1 // size -> address
	verbFree                      // address
	verbNewStream                 // default, high priority -> stream
	verbNewEvent                  // -> event
	verbJoin                      // ID, rank, members -> communicator
	verbLeave                     // communicator
	verbSubmit                    // operation -> Dst, Value, Handle
	verbCancel                    // callRing, its epoch
	verbClose
)

// gateMemory is a Space on the wire only: Addr is an offset among the channel's gates.
const gateMemory backend.Space = 255

// maxErrorText keeps an error within a note.
const maxErrorText = 3 * pageSize

type writer []byte

func (w *writer) uint(n uint64) { *w = binary.AppendUvarint(*w, n) }
func (w *writer) int(n int)     { w.uint(uint64(n)) }

func (w *writer) bool(b bool) {
	if b {
		w.uint(1)
	} else {
		w.uint(0)
	}
}

func (w *writer) bytes(data []byte) {
	w.int(len(data))
	*w = append(*w, data...)
}

func (w *writer) ints(list []int) {
	w.int(len(list))
	for _, n := range list {
		w.int(n)
	}
}

func (w *writer) buffer(b *backend.Buffer) {
	w.uint(uint64(b.Space))
	w.uint(b.Addr)
	w.int(b.Size)
}

func (w *writer) op(op *backend.Op) {
	w.uint(uint64(op.Kind))
	w.uint(uint64(op.Stream))
	w.uint(uint64(op.Event))
	w.uint(uint64(op.Comm))
	w.uint(op.Seq)
	w.uint(uint64(op.Type))
	w.uint(uint64(op.Reduction))
	w.int(op.Root)
	w.buffer(&op.Dst)
	w.buffer(&op.Src)
	w.int(op.Count)
	w.ints(op.Counts)
	w.ints(op.SrcCounts)
	w.int(len(op.Transfers))
	for i := range op.Transfers {
		t := &op.Transfers[i]
		w.bool(t.Send)
		w.int(t.Peer)
		w.buffer(&t.Buffer)
		w.uint(uint64(t.Type))
		w.uint(t.Seq)
	}
	w.uint(op.Value)
	w.bytes(op.Handle)
}

type reader struct{ data []byte }

func (r *reader) uint() uint64 {
	n, size := binary.Uvarint(r.data)
	if size <= 0 {
		r.data = nil
		return 0
	}
	r.data = r.data[size:]
	return n
}

func (r *reader) int() int   { return int(r.uint()) }
func (r *reader) bool() bool { return r.uint() != 0 }

// length reads a count of things that take at least a byte each.
func (r *reader) length() int {
	n := r.uint()
	return int(min(n, uint64(len(r.data))))
}

func (r *reader) bytes() []byte {
	size := r.length()
	data := r.data[:size:size]
	r.data = r.data[size:]
	return data
}

// ints reuses the array of list.
func (r *reader) ints(list []int) []int {
	list = list[:0]
	for range r.length() {
		list = append(list, r.int())
	}
	return list
}

func (r *reader) buffer() backend.Buffer {
	return backend.Buffer{Space: backend.Space(r.uint()), Addr: r.uint(), Size: r.int()}
}

// opReader decodes operations into one Op, without allocating.
type opReader struct {
	op                backend.Op
	counts, srcCounts []int
	transfers         []backend.Transfer
}

func (o *opReader) read(r *reader) *backend.Op {
	o.op = backend.Op{
		Kind: backend.Kind(r.uint()), Stream: backend.Stream(r.uint()), Event: backend.Event(r.uint()),
		Comm: backend.Comm(r.uint()), Seq: r.uint(), Type: backend.Type(r.uint()),
		Reduction: backend.Reduction(r.uint()), Root: r.int(), Dst: r.buffer(), Src: r.buffer(), Count: r.int(),
	}
	o.counts, o.srcCounts, o.transfers = r.ints(o.counts), r.ints(o.srcCounts), o.transfers[:0]
	for range r.length() {
		o.transfers = append(o.transfers, backend.Transfer{
			Send: r.bool(), Peer: r.int(), Buffer: r.buffer(), Type: backend.Type(r.uint()), Seq: r.uint(),
		})
	}
	o.op.Counts, o.op.SrcCounts, o.op.Transfers = nilIfEmpty(o.counts), nilIfEmpty(o.srcCounts), nilIfEmpty(o.transfers)
	o.op.Value, o.op.Handle = r.uint(), nilIfEmpty(r.bytes())
	return &o.op
}

func nilIfEmpty[T any](list []T) []T {
	if len(list) == 0 {
		return nil
	}
	return list
}

// An error keeps its text and the one cause that callers look for.
const (
	noError = iota
	plainError
	refusedError
	capturingError
	culpritError
)

func (w *writer) error(err error) {
	if err == nil {
		w.uint(noError)
		return
	}
	var blamed *backend.RankError
	switch {
	case errors.Is(err, backend.ErrRefused):
		w.uint(refusedError)
	case errors.Is(err, backend.ErrCapturing):
		w.uint(capturingError)
	case errors.As(err, &blamed):
		w.uint(culpritError)
		w.int(blamed.Culprit)
	default:
		w.uint(plainError)
	}
	text := err.Error()
	w.bytes([]byte(text[:min(len(text), maxErrorText)]))
}

func (r *reader) error() error {
	var cause error
	switch r.uint() {
	case noError:
		return nil
	case refusedError:
		cause = backend.ErrRefused
	case capturingError:
		cause = backend.ErrCapturing
	case culpritError:
		return &backend.RankError{Culprit: r.int(), Message: string(r.bytes())}
	}
	return &relayedError{text: string(r.bytes()), cause: cause}
}

type relayedError struct {
	text  string
	cause error
}

func (e *relayedError) Error() string { return e.text }
func (e *relayedError) Unwrap() error { return e.cause }
