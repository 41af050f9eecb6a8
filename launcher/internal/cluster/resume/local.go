package resume

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/gorun-hpc/gorun/ipc"
)

// Over ssh, the coordinator logs in again, and that login reaches the node's gorun through a Unix socket.

// NewToken returns a secret that names one stream.
func NewToken() string { return rand.Text() }

// Await starts a stream on conn that this user's processes can resume, if they give [Rejoin] the token and socket.
func Await(conn io.ReadWriteCloser, token string) (stream *Stream, socket string, err error) {
	socket = "@gorun-link/" + rand.Text()
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, "", fmt.Errorf("listen for the coordinator's next login: %w", err)
	}
	stream = New(conn, nil)
	stream.AfterEnd(func() { listener.Close() })
	var streams registry
	streams.add(token, stream)
	go acceptAll(listener, func(caller net.Conn) {
		if sameUser(caller) {
			go streams.admit(caller)
		} else {
			caller.Close()
		}
	})
	return stream, socket, nil
}

// Rejoin returns a connection to the stream behind socket, or what else a [Mend] does.
func Rejoin(socket, token string) (io.ReadWriteCloser, error) {
	conn, err := net.Dial("unix", socket)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ErrGone
	} else if err != nil {
		return nil, nil // its backlog is full
	}
	if !sameUser(conn) { // the name has been given up, and taken
		conn.Close()
		return nil, ErrGone
	}
	ctx, cancel := context.WithTimeout(context.Background(), tokenTimeout)
	defer cancel()
	return present(ctx, conn, token)
}

func sameUser(conn net.Conn) bool {
	_, uid, err := ipc.NewFileConn(conn.(*net.UnixConn)).Peer()
	return err == nil && uid == os.Geteuid()
}
