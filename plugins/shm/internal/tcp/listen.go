package tcp

// A link starts with a handshake in which each end proves that it holds the job's secret:
//
//	listener  challenge
//	dialer    hello (magic, communicator, sender, receiver, nonce), proof
//	listener  proof, once the link is in place
//
// A proof is HMAC-SHA256 of the role, the challenge and the hello. What follows is not encrypted.

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	magic     = "gorunsh1"
	nonceSize = 16
	// handshakeLimit outlasts the silence that the launcher allows a node by default.
	handshakeLimit = 150 * time.Second
	// noKeepAlive leaves it to the launcher to say when a silent node is lost.
	noKeepAlive = -1
)

type hello struct {
	Magic    [len(magic)]byte
	Comm     uint64
	From, To uint32
	Nonce    [nonceSize]byte
}

func prove(secret []byte, role string, challenge []byte, h *hello) []byte {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(role))
	mac.Write(challenge)
	_ = binary.Write(mac, binary.LittleEndian, h) // a hash takes any write
	return mac.Sum(nil)
}

// Listener accepts the links to one rank, for all its communicators.
type Listener struct {
	socket net.Listener
	secret []byte
	closed context.Context
	close  context.CancelFunc

	mu     sync.Mutex
	meshes map[uint64]*Mesh
}

// Listen opens a free port on an IP address of this node.
func Listen(ip string, secret []byte) (*Listener, error) {
	if ip == "" || len(secret) == 0 {
		return nil, errors.New("the job spans several nodes, " +
			"but the agent gave no address and secret for links between them")
	}
	config := net.ListenConfig{KeepAlive: noKeepAlive}
	config.SetMultipathTCP(false)
	socket, err := config.Listen(context.Background(), "tcp", net.JoinHostPort(ip, "0"))
	if err != nil {
		return nil, fmt.Errorf("%w: choose another network with --interface", err)
	}
	l := &Listener{socket: socket, secret: secret, meshes: map[uint64]*Mesh{}}
	l.closed, l.close = context.WithCancel(context.Background())
	go l.serve()
	return l, nil
}

// Address returns what peers dial.
func (l *Listener) Address() string { return l.socket.Addr().String() }

// Close stops listening, and ends the handshakes in progress.
func (l *Listener) Close() error {
	l.close()
	return l.socket.Close()
}

func (l *Listener) serve() {
	for l.closed.Err() == nil {
		conn, err := l.socket.Accept()
		if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, or closed
			continue
		}
		go l.admit(conn)
	}
}

// admit hands conn to its mesh, or drops it without a word.
func (l *Listener) admit(conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(l.closed, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(handshakeLimit)) // fails only if closed, as the write then does
	challenge, proof := make([]byte, nonceSize), make([]byte, sha256.Size)
	rand.Read(challenge)
	var h hello
	if _, err := conn.Write(challenge); err != nil || binary.Read(conn, binary.LittleEndian, &h) != nil ||
		string(h.Magic[:]) != magic {
		return
	}
	if _, err := io.ReadFull(conn, proof); err != nil || !hmac.Equal(proof, prove(l.secret, "dialer", challenge, &h)) {
		return
	}
	l.mu.Lock()
	m := l.meshes[h.Comm]
	l.mu.Unlock()
	if m != nil && m.admit(&h, conn) {
		_, _ = conn.Write(prove(l.secret, "listener", challenge, &h)) // a dialer that misses it reports that
	}
}

// connect returns the socket of an authenticated link to address.
func connect(ctx context.Context, address string, secret []byte, h *hello) (fd int, err error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeLimit)
	defer cancel()
	conn, err := call(ctx, address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	copy(h.Magic[:], magic)
	rand.Read(h.Nonce[:])
	challenge, proof := make([]byte, nonceSize), make([]byte, sha256.Size)
	if _, err := io.ReadFull(conn, challenge); err != nil {
		return 0, fmt.Errorf("no greeting from %s: %w", address, err)
	}
	request, _ := binary.Append(nil, binary.LittleEndian, h) // h has a fixed size
	if _, err = conn.Write(append(request, prove(secret, "dialer", challenge, h)...)); err == nil {
		_, err = io.ReadFull(conn, proof)
	}
	if err != nil {
		return 0, fmt.Errorf("%s did not accept the link: %w", address, err)
	}
	if !hmac.Equal(proof, prove(secret, "listener", challenge, h)) {
		return 0, fmt.Errorf("%s does not belong to this job", address)
	}
	return duplicate(conn)
}

// call dials until ctx ends, unless the peer's node answers with a refusal: the node may be cut off for a while.
func call(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: 10 * time.Second, KeepAlive: noKeepAlive}
	for {
		conn, err := dialer.DialContext(ctx, "tcp", address)
		failure, _ := errors.AsType[net.Error](err)
		unreachable := errors.Is(err, unix.EHOSTUNREACH) || errors.Is(err, unix.ENETUNREACH)
		if failure == nil || !failure.Timeout() && !unreachable {
			return conn, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(time.Second):
		}
	}
}

// duplicate returns a non-blocking descriptor of conn that Go's poller does not watch.
func duplicate(conn net.Conn) (fd int, err error) {
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return 0, err
	}
	failure := raw.Control(func(own uintptr) { fd, err = unix.FcntlInt(own, unix.F_DUPFD_CLOEXEC, 0) })
	if failure != nil {
		return 0, failure
	}
	return fd, err
}
