package mpi

// The two ways by which a PMI client reaches the agent: an inherited socket, or a port.

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/service/mpi/pmi"
)

// pmiDescriptor is clear of those that shell scripts redirect.
const pmiDescriptor = 29

// prepare returns the variables and files that lead a rank to the server.
func (s *pmiServer) prepare(w *world, rank int) ([]string, []*os.File, error) {
	environ := []string{"PMI_RANK=" + strconv.Itoa(rank-w.First), "PMI_SIZE=" + strconv.Itoa(w.Size())}
	if w.Number > 0 {
		environ = append(environ, "PMI_SPAWNED=1")
	}
	if s.address != "" {
		return append(environ, "PMI_PORT="+s.address, "PMI_ID="+strconv.Itoa(rank)), nil, nil
	}
	conn, theirs, err := socketPair()
	if err != nil {
		return nil, nil, fmt.Errorf("open rank %d's PMI socket (see ulimit -n): %w", rank, err)
	}
	client := s.newClient(rank, conn)
	handled := client.rank.AddInput(conn)
	s.node.Tasks.Go(func() {
		defer conn.Close()
		defer s.node.CloseAtEnd(conn)()
		client.serve(handled)
	})
	files := make([]*os.File, pmiDescriptor-2)
	files[len(files)-1] = theirs
	return append(environ, "PMI_FD="+strconv.Itoa(pmiDescriptor)), files, nil
}

func (s *pmiServer) listen() (err error) {
	s.address, err = s.ports.listen(s.servePort)
	return err
}

func (s *pmiServer) servePort(conn *net.TCPConn) {
	if err := s.ports.admit(conn); err != nil {
		if !errors.Is(err, errOtherUser) && !errors.Is(err, errHungUp) {
			s.node.Warn("-pmi-port: a connection was refused, as the kernel does not say whose it is: %v", err)
		}
		return
	}
	rank, err := pmi.Greet(conn, func(id int) (rank, size int) {
		if s.node.Rank(id) == nil {
			return 0, 0
		}
		w := s.worlds.of(id)
		return id - w.First, w.Size()
	})
	if err != nil {
		return // it is no MPI program
	}
	client := s.newClient(rank, conn)
	client.serve(client.rank.AddInput(conn))
}

// inheritedSocket is the agent's end of the socket that a rank inherits.
type inheritedSocket struct {
	*net.UnixConn
	// sender is the process that wrote what was read last.
	sender int
}

func socketPair() (*inheritedSocket, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	_ = unix.SetsockoptInt(fds[0], unix.SOL_SOCKET, unix.SO_PASSCRED, 1) // cannot fail on a new socket
	ours, theirs := os.NewFile(uintptr(fds[0]), "pmi"), os.NewFile(uintptr(fds[1]), "pmi")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return &inheritedSocket{UnixConn: conn.(*net.UnixConn)}, theirs, nil
}

func (s *inheritedSocket) Read(data []byte) (int, error) {
	extra := make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	count, extraCount, _, _, err := s.ReadMsgUnix(data, extra)
	if err != nil || count == 0 {
		return 0, io.EOF
	}
	if messages, _ := unix.ParseSocketControlMessage(extra[:extraCount]); len(messages) > 0 {
		if credentials, err := unix.ParseUnixCredentials(&messages[0]); err == nil {
			s.sender = int(credentials.Pid)
		}
	}
	return count, nil
}
