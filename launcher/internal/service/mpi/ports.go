package mpi

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/sockdiag"
)

// ports are the node's listeners on the loopback interface.
type ports struct {
	node *service.Node
	// admitted holds the sockets that have been let in, as /proc names them.
	admitted sync.Map
}

// listen calls serve for each connection to a new port, and closes
// both when the node does. Any user can connect: see admit.
func (p *ports) listen(serve func(*net.TCPConn)) (address string, err error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return "", err
	}
	if !loopbackIsUp(listener) { // which does not keep a socket from being bound
		return "", errors.Join(errors.New("the loopback interface is down (ip link set lo up)"), listener.Close())
	}
	p.node.CloseAtEnd(listener)
	p.node.Serve(listener, func(conn net.Conn) {
		defer conn.Close()
		defer p.node.CloseAtEnd(conn)()
		serve(conn.(*net.TCPConn))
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
	errOtherUser = errors.New("it is another user's")
	errHungUp    = errors.New("it has ended")
)

// admit returns nil if a live socket of this user is at the other end. It warns of other users.
func (p *ports) admit(conn *net.TCPConn) error {
	peer, err := sockdiag.Peer(conn)
	if err != nil {
		return err
	}
	if !peer.Established { // a closed socket passes for root's
		return errHungUp
	}
	if int(peer.UID) == os.Geteuid() {
		p.admitted.Store(fmt.Sprintf("socket:[%d]", peer.Inode), true)
		return nil
	}
	p.node.Warn("on host %s, a process of user %d was kept out of the job: "+
		"MPI programs must run as the user who runs gorun", p.node.Host(), peer.UID)
	return errOtherUser
}
