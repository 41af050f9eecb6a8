package resume

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tlslink"
)

// brittle breaks in the middle of a write, once it has carried left bytes.
type brittle struct {
	net.Conn
	left int
}

func (b *brittle) Write(p []byte) (int, error) {
	if b.left -= len(p); b.left >= 0 {
		return b.Conn.Write(p)
	}
	n, _ := b.Conn.Write(p[:len(p)+b.left])
	b.Close()
	return n, net.ErrClosed
}

func TestNothingIsLostOrDoubled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := net.Pipe()
		far, calls := New(b, nil), 0
		near := New(&brittle{a, 100}, func(context.Context, error) (io.ReadWriteCloser, error) {
			calls++
			a, b := net.Pipe()
			far.Attach(b)
			return &brittle{a, 100_003 * calls}, nil
		})
		go func() { _, _ = io.Copy(far, far) }()
		sent, got := make([]byte, 3*window), make([]byte, 3*window)
		rand.Read(sent)
		go func() {
			for rest, size := sent, 1; len(rest) > 0; size = size * 7 % (2 * window) {
				n := min(size, len(rest))
				_ = near.Keep(rest[:n/3], nil, rest[n/3:n])
				rest = rest[n:]
			}
		}()
		if _, err := io.ReadFull(near, got); err != nil || !bytes.Equal(got, sent) || calls < 10 {
			t.Errorf("the echo differs after %d breaks: %v", calls, err)
		}
		near.Close()
		far.Close()
	})
}

func TestAWriterWaitsWhileTheWindowIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := net.Pipe()
		a.Close()
		s := New(a, nil)
		defer time.Sleep(time.Minute) // for Close to finish
		time.AfterFunc(time.Hour, func() { s.Close() })
		written, err := 0, error(nil)
		for n := 0; err == nil; written += n {
			n, err = s.Write(make([]byte, window/16))
		}
		if written != window || !errors.Is(err, net.ErrClosed) {
			t.Errorf("wrote %d bytes: %v", written, err)
		}
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// link is a stream over TCP, with the first connection at the node's end.
type link struct {
	coordinator, node *Stream
	server            *Server
	beacon            *Beacon
	key               *tlslink.Key
	first             net.Conn
	offer             Offer
}

func newLink(t *testing.T) *link {
	l := &link{key: must(tlslink.NewKey("secret"))}
	l.server = must(Listen(l.key, "127.0.0.1"))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	l.first = must(net.Dial("tcp", listener.Addr().String()))
	l.beacon = must(NewBeacon(l.first))
	l.coordinator, l.offer = l.server.Accept(must(listener.Accept()), l.beacon.Address())
	l.node = l.beacon.Join(l.first, l.key, l.offer)
	t.Cleanup(func() { _ = errors.Join(l.node.Close(), l.coordinator.Close(), l.server.Close()) })
	return l
}

func (l *link) wantWhole(t *testing.T) {
	t.Helper()
	got := make([]byte, 4)
	must(io.WriteString(l.node, "text"))
	if _, err := io.ReadFull(l.coordinator, got); err != nil || string(got) != "text" {
		t.Fatalf("read %q: %v", got, err)
	}
}

func TestABreakIsNoDeath(t *testing.T) {
	l := newLink(t)
	l.first.Close()
	l.wantWhole(t)
	l.node.Close()
	if _, err := l.coordinator.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("after a farewell: %v", err)
	}
}

func TestADeathIsSeenAtBothEnds(t *testing.T) {
	l := newLink(t)
	_ = errors.Join(l.beacon.Close(), l.server.Close(), l.first.Close())
	for _, s := range []*Stream{l.coordinator, l.node} {
		if _, err := s.Read(make([]byte, 1)); !errors.Is(err, ErrGone) {
			t.Errorf("got %v", err)
		}
	}
}

func TestACallerNeedsTheKeyAndTheToken(t *testing.T) {
	l := newLink(t)
	address := net.JoinHostPort("127.0.0.1", strconv.Itoa(l.offer.Port))
	if _, err := must(tlslink.NewKey("other")).Dial(t.Context(), address); !errors.Is(err, tlslink.ErrWrongSecret) {
		t.Errorf("with another key: %v", err)
	}
	caller := must(l.key.Dial(t.Context(), address))
	if conn, err := present(t.Context(), caller, NewToken()); conn != nil || err == nil {
		t.Errorf("with another token: %v, %v", conn, err)
	}
	l.wantWhole(t)

	a, _ := net.Pipe()
	stream, socket, err := Await(a, NewToken())
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()
	if conn, err := Rejoin(socket, NewToken()); conn != nil || err == nil || stream.Broken() {
		t.Errorf("with another token on the socket: %v, %v", conn, err)
	}
}
