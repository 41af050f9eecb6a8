package tlslink

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	// maxUnproven bounds the connections that have yet to prove the key. Past it the oldest is dropped,
	// so idle strays can neither use up the process's descriptors nor keep a node out.
	maxUnproven = 512
	// leastTime is what each gets even so, since a thousand nodes may call at once.
	leastTime = 2 * time.Second
)

// caller is a connection that has yet to prove the key.
type caller struct {
	conn    net.Conn
	since   time.Time
	dropped bool
}

// Listener accepts the connections that prove a key, and drops all others.
type Listener struct {
	tcp    net.Listener
	cancel context.CancelFunc

	mu       sync.Mutex
	unproven list.List // of *caller, oldest first
}

// Listen calls serve, in a goroutine of its own, with each connection to
// address that proves the key. serve owns the connection.
func (k *Key) Listen(address string, serve func(net.Conn)) (*Listener, error) {
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	l := &Listener{tcp: tcp, cancel: cancel}
	go func() {
		for {
			raw, err := tcp.Accept()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil { // out of descriptors, which handshakes that time out give back
				time.Sleep(50 * time.Millisecond)
				continue
			}
			entry := l.track(raw)
			go func() {
				conn, err := l.prove(ctx, entry, tls.Server(raw, k.config))
				if err == nil {
					serve(conn)
				} else if k.OnWrongSecret != nil && isWrongSecret(err) {
					k.OnWrongSecret(raw.RemoteAddr())
				}
			}()
		}
	}()
	return l, nil
}

// track waits for room among the unproven. Later callers wait in the kernel's backlog meanwhile.
func (l *Listener) track(raw net.Conn) *list.Element {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.unproven.Len() >= maxUnproven {
		if oldest := l.unproven.Front().Value.(*caller); time.Since(oldest.since) >= leastTime {
			l.unproven.Remove(l.unproven.Front())
			oldest.dropped = true
			oldest.conn.Close()
		} else {
			l.mu.Unlock()
			time.Sleep(10 * time.Millisecond)
			l.mu.Lock()
		}
	}
	return l.unproven.PushBack(&caller{conn: raw, since: time.Now()})
}

func (l *Listener) prove(ctx context.Context, entry *list.Element, conn *tls.Conn) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	err := conn.HandshakeContext(ctx)
	l.mu.Lock()
	if l.unproven.Remove(entry).(*caller).dropped { // perhaps just after its handshake
		err = net.ErrClosed
	}
	l.mu.Unlock()
	if err != nil {
		conn.NetConn().Close()
		return nil, err
	}
	return abrupt{conn}, nil
}

// isWrongSecret reports whether a listener's handshake failed over the keys.
// The caller compares them first, and answers with an alert whose type is private to crypto/tls.
func isWrongSecret(err error) bool {
	const badCertificate = tls.AlertError(42)
	remote, ok := errors.AsType[*net.OpError](err)
	return errors.Is(err, ErrWrongSecret) || ok && remote.Err.Error() == badCertificate.Error()
}

// Port returns the port that the listener is bound to.
func (l *Listener) Port() int { return l.tcp.Addr().(*net.TCPAddr).Port }

// Close frees the port. Connections that were handed to serve stay open.
func (l *Listener) Close() error {
	l.cancel()
	return l.tcp.Close()
}
