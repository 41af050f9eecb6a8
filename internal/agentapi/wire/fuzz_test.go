package wire

import (
	"bytes"
	"testing"
)

type bufferStream struct{ bytes.Buffer }

func (*bufferStream) Close() error { return nil }

// FuzzReceive checks that any bytes give errors or frames within the limit, and
// that those frames encode to the very bytes they came from.
func FuzzReceive(f *testing.F) {
	const limit = 1 << 10
	var seed bufferStream
	join := Frame{Type: "join", ID: 7, Body: []byte(`{"Rank":1}`), Payload: []byte{0, 1}}
	for _, frame := range []Frame{{}, join, {Payload: make([]byte, limit+1)}} {
		if err := NewConn(&seed).Send(frame); err != nil {
			f.Fatal(err)
		}
		f.Add(bytes.Clone(seed.Bytes()))
	}
	f.Add([]byte("GET / HTTP/1.1\r\nHost: a\r\n\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var in, out bufferStream
		in.Write(data)
		receiver, sender := NewConn(&in), NewConn(&out)
		receiver.Limit = limit
		for {
			frame, err := receiver.Receive()
			if err != nil {
				break
			}
			if size := len(frame.Body) + len(frame.Payload); size > limit {
				t.Fatalf("a frame of %d bytes passed the limit", size)
			}
			if err := sender.Send(frame); err != nil {
				t.Fatal(err)
			}
		}
		if !bytes.HasPrefix(data, out.Bytes()) {
			t.Fatalf("read %x from %x", out.Bytes(), data)
		}
	})
}
