package service

// The two ways by which a PMI client reaches the agent: an inherited socket, or a port.

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/service/pmi"
)

// pmiDescriptor is clear of those that shell scripts redirect.
const pmiDescriptor = 29

// openPMI returns the variables and files that lead a rank to its PMI server.
func (n *Node) openPMI(rank int) ([]string, []*os.File, error) {
	environ := []string{"PMI_RANK=" + strconv.Itoa(rank), "PMI_SIZE=" + strconv.Itoa(n.job.size())}
	if n.config.PMIPort {
		return append(environ, "PMI_PORT="+n.mpi.pmiAddress, "PMI_ID="+strconv.Itoa(rank)), nil, nil
	}
	conn, theirs, err := socketPair()
	if err != nil {
		return nil, nil, fmt.Errorf("open rank %d's PMI socket (see ulimit -n): %w", rank, err)
	}
	client := n.newPMIClient(rank, conn)
	if client == nil {
		return nil, nil, errors.Join(errClosed, conn.Close(), theirs.Close())
	}
	n.tasks.Go(client.serve)
	files := make([]*os.File, pmiDescriptor-2)
	files[len(files)-1] = theirs
	return append(environ, "PMI_FD="+strconv.Itoa(pmiDescriptor)), files, nil
}

func (n *Node) servePMIPort(conn *net.TCPConn) {
	if err := n.admit(conn); err != nil {
		if !errors.Is(err, errStranger) && !errors.Is(err, errHungUp) {
			text := "-pmi-port: a connection was refused, as the kernel does not say whose it is: " + err.Error()
			n.tell(linkWarn, agentapi.Warning{Text: text})
		}
		return
	}
	rank, err := pmi.Greet(conn, n.job.size(), func(rank int) bool { return n.ranks[rank] != nil })
	if err != nil {
		return // it is no MPI program
	}
	if client := n.newPMIClient(rank, conn); client != nil {
		client.serve()
	}
}

// pmiSocket is the agent's end of the inherited socket. A net.UnixConn would
// cost each rank six more system calls.
type pmiSocket struct {
	*os.File
	// sender is the process that wrote what was read last.
	sender int
}

func socketPair() (ours *pmiSocket, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	// Neither can fail on a new socket.
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETFL, unix.O_NONBLOCK)
	_ = unix.SetsockoptInt(fds[0], unix.SOL_SOCKET, unix.SO_PASSCRED, 1)
	return &pmiSocket{File: os.NewFile(uintptr(fds[0]), "pmi")}, os.NewFile(uintptr(fds[1]), "pmi"), nil
}

func (s *pmiSocket) Read(data []byte) (int, error) {
	raw, err := s.SyscallConn()
	if err != nil {
		return 0, err
	}
	var count, extraCount int
	extra := make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	closed := raw.Read(func(fd uintptr) bool {
		count, extraCount, _, _, err = unix.Recvmsg(int(fd), data, extra, unix.MSG_CMSG_CLOEXEC)
		return !errors.Is(err, unix.EAGAIN)
	})
	if closed != nil || err != nil || count == 0 {
		return 0, io.EOF
	}
	if messages, _ := unix.ParseSocketControlMessage(extra[:extraCount]); len(messages) > 0 {
		if credentials, err := unix.ParseUnixCredentials(&messages[0]); err == nil {
			s.sender = int(credentials.Pid)
		}
	}
	return count, nil
}

func (s *pmiSocket) CloseRead() error {
	raw, err := s.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = unix.Shutdown(int(fd), unix.SHUT_RD) }); closed != nil {
		return closed
	}
	return err
}
