package hub

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/control"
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
				n.tell(linkWarn, control.Warning{Text: text})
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
	peer, err := peerSocket(conn)
	if err != nil {
		return err
	}
	if int(peer.UID) == os.Geteuid() {
		n.mpi.admitted.Store(fmt.Sprintf("socket:[%d]", peer.Inode), true)
		return nil
	}
	n.tell(linkWarn, control.Warning{Text: fmt.Sprintf(
		"on host %s, a process of user %d was kept out of the job: MPI programs must run as the user who runs gorun",
		n.job.Hosts[n.config.Node], peer.UID)})
	return errStranger
}

// socketID is struct inet_diag_sockid of sock_diag(7).
type socketID struct {
	SourcePort, DestinationPort [2]byte
	Source, Destination         [16]byte
	Interface                   uint32
	Cookie                      uint64
}

// socketQuery is a netlink message with a struct inet_diag_req_v2.
type socketQuery struct {
	Header                       unix.NlMsghdr
	Family, Protocol, Extensions uint8
	_                            uint8
	States                       uint32
	ID                           socketID
}

// socketReport is a netlink message with a struct inet_diag_msg.
type socketReport struct {
	Header                        unix.NlMsghdr
	Family, State, Timer, Retries uint8
	ID                            socketID
	Expires, Unread, Unsent       uint32
	UID, Inode                    uint32
}

// peerSocket asks the kernel about the other end of a loopback connection.
func peerSocket(conn *net.TCPConn) (*socketReport, error) {
	const anyCookie, anyState = ^uint64(0), ^uint32(0)
	query := socketQuery{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, States: anyState}
	query.ID.Cookie = anyCookie
	query.Header = unix.NlMsghdr{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	query.Header.Len = uint32(binary.Size(query))
	peer, own := conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr)
	binary.BigEndian.PutUint16(query.ID.SourcePort[:], uint16(peer.Port))
	binary.BigEndian.PutUint16(query.ID.DestinationPort[:], uint16(own.Port))
	copy(query.ID.Source[:], peer.IP.To4())
	copy(query.ID.Destination[:], own.IP.To4())

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, fmt.Errorf("open sock_diag: %w", err)
	}
	kernel := os.NewFile(uintptr(fd), "sock_diag")
	defer kernel.Close()
	if err := binary.Write(kernel, binary.NativeEndian, query); err != nil {
		return nil, err
	}
	reply := make([]byte, 4096)
	if _, err := kernel.Read(reply); err != nil {
		return nil, err
	}
	var report socketReport
	_ = binary.Read(bytes.NewReader(reply), binary.NativeEndian, &report) // the buffer is long enough
	if report.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return nil, fmt.Errorf("sock_diag: %w", unix.Errno(-int32(binary.NativeEndian.Uint32(reply[unix.NLMSG_HDRLEN:]))))
	}
	if report.State != unix.BPF_TCP_ESTABLISHED { // a closed socket passes for root's
		return nil, errHungUp
	}
	return &report, nil
}
