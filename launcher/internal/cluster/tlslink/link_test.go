package tlslink

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"
)

func mustKey(t *testing.T, secret string, label ...string) *Key {
	t.Helper()
	key, err := NewKey(secret, label...)
	if err != nil {
		t.Fatal(err)
	}
	return key
}

// greeter listens, says "hi" to each proven connection, and counts them.
func greeter(t *testing.T, secret string) (address string, served *atomic.Int32) {
	t.Helper()
	served = new(atomic.Int32)
	l, err := mustKey(t, secret).Listen("127.0.0.1:0", func(conn net.Conn) {
		served.Add(1)
		fmt.Fprint(conn, "hi")
		conn.Close()
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return fmt.Sprint("127.0.0.1:", l.Port()), served
}

func expectGreeting(t *testing.T, secret string, addresses ...string) {
	t.Helper()
	conn, err := mustKey(t, secret).DialAny(t.Context(), addresses)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if text, _ := io.ReadAll(conn); string(text) != "hi" {
		t.Fatalf("got %q", text)
	}
}

func expectDropped(t *testing.T, conn net.Conn) {
	t.Helper()
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(handshakeTimeout / 2)); err != nil {
		t.Fatal(err)
	}
	if text, err := io.ReadAll(conn); string(text) == "hi" || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the connection was kept: read %q, %v", text, err)
	}
}

func TestLabelTellsAnotherJobFromAnotherSecret(t *testing.T) {
	key, callers := mustKey(t, "right", "job 1"), make(chan net.Addr, 2)
	key.OnWrongSecret = func(caller net.Addr) { callers <- caller }
	l, err := key.Listen("127.0.0.1:0", func(net.Conn) { t.Error("a caller was let in") })
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	labelled := fmt.Sprint("127.0.0.1:", l.Port())
	unlabelled, _ := greeter(t, "right")
	for _, address := range []string{labelled, unlabelled} {
		_, err := mustKey(t, "wrong", "job 2").Dial(t.Context(), address)
		if err == nil || errors.Is(err, ErrWrongSecret) {
			t.Errorf("dial another job: %v", err)
		}
	}
	if _, err := mustKey(t, "wrong", "job 1").Dial(t.Context(), labelled); !errors.Is(err, ErrWrongSecret) {
		t.Errorf("dial with another secret: %v", err)
	}
	select {
	case <-callers:
	case <-time.After(time.Minute):
		t.Error("the listener was not told")
	}
}

func TestBothEndsNeedTheSecret(t *testing.T) {
	address, served := greeter(t, "right")
	wrong := mustKey(t, "wrong")
	if _, err := wrong.Dial(t.Context(), address); !errors.Is(err, ErrWrongSecret) {
		t.Errorf("dial with another secret: %v", err)
	}
	trusting := wrong.config.Clone()
	trusting.VerifyConnection = nil
	if conn, err := tls.Dial("tcp", address, trusting); err == nil {
		expectDropped(t, conn)
	}
	expectGreeting(t, "right", address)
	if served.Load() != 1 {
		t.Errorf("%d connections were served, want 1", served.Load())
	}
}

func TestStraysDoNotKeepANodeOut(t *testing.T) {
	address, _ := greeter(t, "s")
	var strays []net.Conn
	began := time.Now()
	for range maxUnproven + 1 {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		strays = append(strays, conn)
	}
	expectDropped(t, strays[0])
	if waited := time.Since(began); waited < leastTime {
		t.Errorf("a caller that may be one of many nodes was dropped after %v", waited)
	}
	fmt.Fprint(strays[maxUnproven], "GET / HTTP/1.0\r\n\r\n")
	expectDropped(t, strays[maxUnproven])
	expectGreeting(t, "s", address)
}

func TestDialAnySkipsSilentAndForeignListeners(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	foreign, _ := greeter(t, "another job")
	address, _ := greeter(t, "s")
	expectGreeting(t, "s", silent.Addr().String(), foreign, address)
}
