package link

import (
	"container/list"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"time"
)

// maxUnproven bounds the connections that have yet to prove the key. Past it
// the oldest is dropped, so idle strays can neither use up the process's
// descriptors nor keep a node out.
const maxUnproven = 512

// Listener accepts the connections that prove a key, and drops all others.
type Listener struct {
	tcp    net.Listener
	cancel context.CancelFunc

	mu       sync.Mutex
	unproven list.List // of net.Conn, oldest first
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
				if conn, ok := l.prove(ctx, entry, tls.Server(raw, k.config)); ok {
					serve(conn)
				}
			}()
		}
	}()
	return l, nil
}

func (l *Listener) track(raw net.Conn) *list.Element {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unproven.Len() >= maxUnproven {
		l.unproven.Remove(l.unproven.Front()).(net.Conn).Close()
	}
	return l.unproven.PushBack(raw)
}

func (l *Listener) prove(ctx context.Context, entry *list.Element, conn *tls.Conn) (net.Conn, bool) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	err := conn.HandshakeContext(ctx)
	l.mu.Lock()
	l.unproven.Remove(entry)
	l.mu.Unlock()
	if err != nil {
		conn.NetConn().Close()
		return nil, false
	}
	return abrupt{conn}, true
}

// Port returns the port that the listener is bound to.
func (l *Listener) Port() int { return l.tcp.Addr().(*net.TCPAddr).Port }

// Close frees the port. Connections that were handed to serve stay open.
func (l *Listener) Close() error {
	l.cancel()
	return l.tcp.Close()
}
