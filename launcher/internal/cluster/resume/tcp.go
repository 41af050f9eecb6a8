package resume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tlslink"
)

// Over TCP, the node calls the coordinator's Server again. The end of a connection does not show whether the
// process behind it has died, so each end asks the other's port: the Server's, or the node's Beacon.

const (
	// tokenTimeout bounds the exchange of a token.
	tokenTimeout = 10 * time.Second
	// probeTimeout bounds a call that only asks whether a port is open.
	probeTimeout = 2 * time.Second
)

// Offer tells a node how to resume its stream. It travels over the stream's first connection.
type Offer struct {
	Port  int
	Token string
}

// Server takes the calls of nodes that resume their streams.
type Server struct {
	listener *tlslink.Listener
	streams  registry
}

// Listen opens a free port on host, for callers that prove the key of their first connection.
func Listen(key *tlslink.Key, host string) (*Server, error) {
	s := &Server{}
	var err error
	if s.listener, err = key.Listen(net.JoinHostPort(host, "0"), s.streams.admit); err != nil {
		return nil, fmt.Errorf("listen for nodes that reconnect: %w", err)
	}
	return s, nil
}

// Close frees the port. A node whose connection breaks then takes the coordinator for dead.
func (s *Server) Close() error { return s.listener.Close() }

// Accept starts a stream on conn, over which the caller must first send the offer. beacon is the node's [Beacon].
func (s *Server) Accept(conn io.ReadWriteCloser, beacon string) (*Stream, Offer) {
	stream := New(conn, func(ctx context.Context, broken error) (io.ReadWriteCloser, error) {
		return nil, probe(ctx, beacon, broken)
	})
	token := NewToken()
	s.streams.add(token, stream)
	return stream, Offer{Port: s.listener.Port(), Token: token}
}

// registry holds the streams that can be resumed, by token.
type registry struct{ streams sync.Map }

func (r *registry) add(token string, stream *Stream) {
	r.streams.Store(token, stream)
	stream.AfterEnd(func() { r.streams.Delete(token) })
}

// admit answers a token with one byte, which is Farewell if its stream has ended.
func (r *registry) admit(conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(tokenTimeout)) // fails only if closed, as the read then does
	token := make([]byte, len(NewToken()))
	if _, err := io.ReadFull(conn, token); err != nil {
		conn.Close()
		return
	}
	stream, known := r.streams.Load(string(token))
	if !known {
		_, _ = conn.Write([]byte{Farewell}) // a node that misses it calls again
		conn.Close()
		return
	}
	_, _ = conn.Write([]byte{markData}) // the stream finds a broken connection by itself
	_ = conn.SetDeadline(time.Time{})
	stream.(*Stream).Attach(conn)
}

// probe returns ErrGone if a call to the other end's port shows it to be dead, given how its connection has ended.
func probe(ctx context.Context, address string, broken error) error {
	if broken == nil {
		return nil
	}
	conn, err := (&net.Dialer{Timeout: probeTimeout}).DialContext(ctx, "tcp", address)
	switch {
	case err == nil:
		conn.Close()
	case errors.Is(err, syscall.ECONNREFUSED):
		return ErrGone
	case errors.Is(broken, io.EOF), errors.Is(broken, io.ErrUnexpectedEOF):
		return ErrGone // it has closed its end; a firewall hides the port, or the address has gone with its pod
	}
	return nil
}

// Beacon is a node's port that hangs up on every caller. That it is open shows that the node's gorun lives.
type Beacon struct {
	listener net.Listener
	// server is the coordinator's IP address.
	server string
}

// NewBeacon opens a free port on the address from which conn leads to the coordinator.
func NewBeacon(conn net.Conn) (*Beacon, error) {
	own, _, _ := net.SplitHostPort(conn.LocalAddr().String()) // a TCP address has both parts
	server, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
	listener, err := net.Listen("tcp", net.JoinHostPort(own, "0"))
	if err != nil {
		return nil, fmt.Errorf("open a port that shows this node to be alive: %w", err)
	}
	go acceptAll(listener, func(caller net.Conn) { caller.Close() })
	return &Beacon{listener: listener, server: server}, nil
}

func acceptAll(listener net.Listener, serve func(net.Conn)) {
	for {
		switch conn, err := listener.Accept(); {
		case err == nil:
			serve(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default: // out of descriptors
			time.Sleep(50 * time.Millisecond)
		}
	}
}

// Address is what [Server.Accept] needs.
func (b *Beacon) Address() string { return b.listener.Addr().String() }

// Close is for a node that was not let in.
func (b *Beacon) Close() error { return b.listener.Close() }

// Join starts the node's end of a stream on conn. The beacon closes with the stream.
func (b *Beacon) Join(conn io.ReadWriteCloser, key *tlslink.Key, offer Offer) *Stream {
	address := net.JoinHostPort(b.server, strconv.Itoa(offer.Port))
	stream := New(conn, func(ctx context.Context, broken error) (io.ReadWriteCloser, error) {
		if err := probe(ctx, address, broken); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
		defer cancel()
		conn, err := key.Dial(ctx, address)
		if errors.Is(err, tlslink.ErrWrongSecret) { // another job has the port
			return nil, ErrGone
		} else if err != nil {
			return nil, nil
		}
		return present(ctx, conn, offer.Token)
	})
	stream.AfterEnd(func() { b.Close() })
	return stream
}

// present sends a token over conn, and returns what a [Mend] does.
func present(ctx context.Context, conn net.Conn, token string) (io.ReadWriteCloser, error) {
	abandon := context.AfterFunc(ctx, func() { conn.Close() })
	answer := []byte{0}
	if _, err := io.WriteString(conn, token); err == nil {
		_, _ = io.ReadFull(conn, answer) // no answer is a reason to call again
	}
	if abandon() && answer[0] == markData {
		return conn, nil
	}
	conn.Close()
	if answer[0] == Farewell {
		return nil, io.EOF
	}
	return nil, nil
}
