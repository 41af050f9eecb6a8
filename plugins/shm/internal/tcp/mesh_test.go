package tcp

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/shm/internal/liveness"
)

const testComm = 7

var testSecret = []byte("the job's secret")

// newPair returns the meshes of two ranks on loopback.
func newPair(t *testing.T) (pair [2]*Mesh) {
	var addresses []string
	for rank := range pair {
		l, err := Listen("127.0.0.1", testSecret)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = l.Close() })
		group := liveness.Watch(&rankconn.Member{Env: env.Rank{Size: 2}},
			backend.Group{ID: testComm, Members: []int{0, 1}, Rank: rank}, func() { pair[rank].Wake() })
		pair[rank] = l.Open(group, ipc.Patience{})
		t.Cleanup(pair[rank].Close)
		addresses = append(addresses, l.Address())
	}
	pair[0].Addresses, pair[1].Addresses = addresses, addresses
	return pair
}

func run(m *Mesh, add func(*Exchange)) error {
	e := m.NewExchange()
	defer e.Close()
	add(e)
	return e.Run(nil)
}

func TestStrayConnectionsAreDropped(t *testing.T) {
	pair := newPair(t)
	address := pair[1].Addresses[1]
	for _, sent := range []string{"", "GET / HTTP/1.0\r\n\r\n" + strings.Repeat("x", 100),
		magic + strings.Repeat("\x00", 64)} {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if sent == "" {
			continue // stays open and silent
		}
		_, _ = io.WriteString(conn, sent)
		if reply, _ := io.ReadAll(conn); len(reply) > nonceSize {
			t.Errorf("%q got %d bytes, more than the challenge", sent, len(reply))
		}
	}
	for name, c := range map[string]struct {
		secret []byte
		hello  hello
	}{
		"another job":          {[]byte("another secret"), hello{Comm: testComm, To: 1}},
		"another communicator": {testSecret, hello{Comm: 8, To: 1}},
		"another receiver":     {testSecret, hello{Comm: testComm}},
		"no such sender":       {testSecret, hello{Comm: testComm, From: 2, To: 1}},
	} {
		if _, err := connect(t.Context(), address, c.secret, &c.hello); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}

	want, got := []byte("hello"), make([]byte, 5)
	err := errors.Join(run(pair[0], func(e *Exchange) { e.Send(1, 0, want) }), run(pair[1], func(e *Exchange) {
		e.Receive(0, 0, got)
	}))
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("afterwards the real sender's message is %q: %v", got, err)
	}
	if _, err := connect(t.Context(), address, testSecret, &hello{Comm: testComm, To: 1}); err == nil {
		t.Error("a link was replaced")
	}
}

func TestListenerMustHoldTheSecret(t *testing.T) {
	other, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	go func() {
		if conn, err := other.Accept(); err == nil {
			defer conn.Close()
			_, _ = conn.Write(make([]byte, 100))
			_, _ = io.Copy(io.Discard, conn)
		}
	}()
	if _, err := connect(t.Context(), other.Addr().String(), testSecret, &hello{}); err == nil ||
		!strings.Contains(err.Error(), "does not belong to this job") {
		t.Errorf("got %v", err)
	}
}

func TestBrokenLinkNamesThePeer(t *testing.T) {
	t.Parallel()
	pair := newPair(t)
	if err := run(pair[0], func(e *Exchange) { e.Send(1, 0, []byte("another collective's")) }); err != nil {
		t.Fatal(err)
	}
	pair[0].Close()
	err := run(pair[1], func(e *Exchange) { e.Receive(0, 1, make([]byte, 8)) })
	if cause, ok := errors.AsType[*backend.RankError](err); !ok || cause.Culprit != 0 ||
		!strings.Contains(err.Error(), "link with rank 0") {
		t.Errorf("got %v", err)
	}
}

func TestUnreachablePeerGetsARemedy(t *testing.T) {
	t.Parallel()
	pair := newPair(t)
	pair[1].Close() // its port stays this test's, but takes no link
	if err := run(pair[0], func(e *Exchange) { e.Send(1, 0, []byte("x")) }); err == nil ||
		!strings.Contains(err.Error(), "--interface") {
		t.Errorf("got %v", err)
	}
}

// FuzzFrames checks that no input makes a link write outside a receive, or hold more than a frame that has not come.
func FuzzFrames(f *testing.F) {
	var head [headerSize]byte
	(&header{key: key{collective, 1}, length: 4, size: 8}).encode(&head)
	f.Add(bytes.Repeat(append(head[:], "abcd"...), 3))
	f.Add(bytes.Repeat([]byte{0xff}, 2*headerSize))
	f.Fuzz(func(t *testing.T, input []byte) {
		memory := make([]byte, 16)
		m, in := &message{key: key{collective, 1}, data: memory[:8]}, &inbound{unread: input}
		in.expect(m)
		in.parse(m)
		if m.moved > len(m.data) || !bytes.Equal(memory[8:], make([]byte, 8)) || len(in.current.data) > maxFrame {
			t.Errorf("moved %d bytes, leaving %q, and holds %d", m.moved, memory, len(in.current.data))
		}
	})
}
