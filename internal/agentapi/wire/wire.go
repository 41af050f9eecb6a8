// Package wire carries messages between gorun's processes. A protocol declares
// each as a [Message], and a receiver hands them to its code through a [Router].
//
// A frame is a 16-byte little-endian header, then the type, a JSON body and a
// raw payload. The header holds the type's length (1 byte), the number of files
// (1), a magic number (2), the ID (4), the body's length (4) and the payload's (4).
package wire

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"os"
	"sync"

	"github.com/gorun-hpc/gorun/ipc"
)

// MaxFrame is the default limit on a frame's body and payload together.
const MaxFrame = 64 << 20

const (
	headerSize = 16
	magic      = 0x6772
)

// Frame is one message.
type Frame struct {
	Type    string
	ID      uint32
	Body    json.RawMessage
	Payload []byte
	// Files travel over Unix sockets only. The receiver closes them.
	Files []*os.File

	memory *buffer
	err    error // why Body could not be encoded
}

// Decode reads the frame's body into v. An empty body leaves v as it is.
func (f Frame) Decode(v any) error {
	if len(f.Body) == 0 {
		return f.err
	}
	if err := json.Unmarshal(f.Body, v); err != nil {
		return fmt.Errorf("malformed %q message: %w", f.Type, err)
	}
	return nil
}

// CloseFiles closes files that were only passed around.
func CloseFiles(files []*os.File) {
	for _, file := range files {
		_ = file.Close() // never written through
	}
}

// Conn carries frames. Send may be called concurrently; Receive may not.
type Conn struct {
	// Limit bounds received frames. Only the receiving goroutine may change it.
	Limit int

	stream  io.ReadWriteCloser
	files   *ipc.FileConn // nil unless the stream can carry files
	reader  *bufio.Reader
	writeMu sync.Mutex
}

// NewConn frames stream. Files can be sent if stream is an [*ipc.FileConn].
func NewConn(stream io.ReadWriteCloser) *Conn {
	files, _ := stream.(*ipc.FileConn)
	return &Conn{Limit: MaxFrame, stream: stream, files: files, reader: bufio.NewReader(stream)}
}

// AppendHead appends what precedes the frame's body and payload. It fails if the frame cannot be sent.
func (f Frame) AppendHead(data []byte) ([]byte, error) {
	if f.err != nil {
		return nil, fmt.Errorf("encode %q message: %w", f.Type, f.err)
	}
	if size := len(f.Body) + len(f.Payload); size > MaxFrame || len(f.Type) > math.MaxUint8 {
		return nil, fmt.Errorf("%q message of %d bytes is over the limit of %d", f.Type, size, MaxFrame)
	}
	data = append(data, byte(len(f.Type)), byte(len(f.Files)))
	data = binary.LittleEndian.AppendUint16(data, magic)
	data = binary.LittleEndian.AppendUint32(data, f.ID)
	data = binary.LittleEndian.AppendUint32(data, uint32(len(f.Body)))
	data = binary.LittleEndian.AppendUint32(data, uint32(len(f.Payload)))
	return append(data, f.Type...), nil
}

// Send writes f.
func (c *Conn) Send(f Frame) error {
	// A large payload is written from where it is, since one that goes to many nodes would be copied for each.
	joined, apart := f.Payload, []byte(nil)
	if len(f.Payload) > 1<<maxPooled && len(f.Files) == 0 {
		joined, apart = nil, f.Payload
	}
	memory := newBuffer(headerSize + len(f.Type) + len(f.Body) + len(joined))
	defer memory.recycle()
	data, err := f.AppendHead(memory.data[:0])
	if err != nil {
		return err
	}
	data = append(append(data, f.Body...), joined...)

	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	if len(f.Files) == 0 {
		_, err := c.stream.Write(data)
		if err == nil && apart != nil {
			_, err = c.stream.Write(apart)
		}
		return err
	}
	if c.files == nil {
		return errors.New("this connection cannot carry files")
	}
	return c.files.WriteFiles(data, f.Files)
}

// Receive reads the next frame. It returns io.EOF only between frames.
func (c *Conn) Receive() (Frame, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(c.reader, header[:]); err != nil {
		return Frame{}, err
	}
	if binary.LittleEndian.Uint16(header[2:]) != magic {
		return Frame{}, errors.New("the peer does not speak gorun's protocol")
	}
	typeEnd, fileCount := int(header[0]), int(header[1])
	bodyEnd := typeEnd + int(binary.LittleEndian.Uint32(header[8:]))
	end := bodyEnd + int(binary.LittleEndian.Uint32(header[12:]))
	if end-typeEnd > c.Limit {
		return Frame{}, fmt.Errorf("frame of %d bytes is over the limit of %d", end-typeEnd, c.Limit)
	}
	memory := newBuffer(end)
	data := memory.data[:end:end]
	if _, err := io.ReadFull(c.reader, data); err != nil {
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return Frame{}, err
	}
	f := Frame{
		Type:    string(data[:typeEnd]),
		ID:      binary.LittleEndian.Uint32(header[4:]),
		Body:    data[typeEnd:bodyEnd:bodyEnd],
		Payload: data[bodyEnd:],
		memory:  memory,
	}
	if fileCount > 0 && c.files != nil {
		f.Files = c.files.TakeFiles(fileCount)
	}
	if len(f.Files) != fileCount {
		return Frame{}, fmt.Errorf("%q message lost its files: raise the limit on open files (ulimit -n)", f.Type)
	}
	return f, nil
}

// Close closes the stream.
func (c *Conn) Close() error { return c.stream.Close() }

// Buffers from 2^minPooled to 2^maxPooled bytes are reused. A stream of such
// frames would otherwise keep the collector busy in a process with a small heap.
const minPooled, maxPooled = 12, 18

var pools [maxPooled + 1]sync.Pool

// buffer is the memory of one frame.
type buffer struct {
	data []byte
	pool *sync.Pool // nil if it is not for reuse
}

func newBuffer(size int) *buffer {
	class := bits.Len(uint(max(size, 1) - 1))
	if class < minPooled || class > maxPooled {
		return &buffer{data: make([]byte, size)}
	}
	b, _ := pools[class].Get().(*buffer)
	if b == nil {
		b = &buffer{data: make([]byte, 1<<class), pool: &pools[class]}
	}
	b.data = b.data[:size]
	return b
}

func (b *buffer) recycle() {
	if b != nil && b.pool != nil {
		b.pool.Put(b)
	}
}

// Recycle lets a received frame's memory be reused. It is optional, and may be
// called once, when nothing refers to Body or Payload any more.
func (f Frame) Recycle() { f.memory.recycle() }
