package service

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/sockdiag"
)

// listenOnLoopback calls serve for each connection to a new port, and closes
// both when the node does. Any user can connect: see [Node.admit].
func (n *Node) listenOnLoopback(serve func(*net.TCPConn)) (address string, err error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", err
	}
	if !loopbackIsUp(listener) { // which does not keep a socket from being bound
		return "", errors.Join(errors.New("the loopback interface is down (ip link set lo up)"), listener.Close())
	}
	n.closeWithNode(listener)
	n.tasks.Go(func() {
		for {
			conn, err := listener.AcceptTCP()
			if errors.Is(err, net.ErrClosed) {
				return
			}
			if err != nil {
				text := "the agent cannot accept a connection (see ulimit -n): " + err.Error()
				n.tell(linkWarn, agentapi.Warning{Text: text})
				time.Sleep(100 * time.Millisecond)
				continue
			}
			n.tasks.Go(func() {
				defer conn.Close()
				defer n.closeWithNode(conn)()
				serve(conn)
			})
		}
	})
	return listener.Addr().String(), nil
}

func loopbackIsUp(listener *net.TCPListener) bool {
	request, _ := unix.NewIfreq("lo") // the name is short enough
	raw, err := listener.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { err = unix.IoctlIfreq(int(fd), unix.SIOCGIFFLAGS, request) })
	}
	return err != nil || request.Uint16()&unix.IFF_UP != 0
}

var (
	errStranger = errors.New("it is another user's")
	errHungUp   = errors.New("it has ended")
)

// admit returns nil if a live socket of this user is at the other end. It warns of other users.
func (n *Node) admit(conn *net.TCPConn) error {
	peer, err := sockdiag.Peer(conn)
	if err != nil {
		return err
	}
	if !peer.Established { // a closed socket passes for root's
		return errHungUp
	}
	if int(peer.UID) == os.Geteuid() {
		n.mpi.admitted.Store(fmt.Sprintf("socket:[%d]", peer.Inode), true)
		return nil
	}
	n.tell(linkWarn, agentapi.Warning{Text: fmt.Sprintf(
		"on host %s, a process of user %d was kept out of the job: MPI programs must run as the user who runs gorun",
		n.job.Hosts[n.config.Node], peer.UID)})
	return errStranger
}
