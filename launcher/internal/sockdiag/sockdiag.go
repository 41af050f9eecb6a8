// Package sockdiag asks the kernel who owns a TCP socket of this machine, through sock_diag(7).
package sockdiag

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// Socket is what the kernel knows of one.
type Socket struct {
	// UID is 0 for a socket that has been closed, and Inode is then 0 too.
	UID, Inode  uint32
	Established bool
}

// socketID is struct inet_diag_sockid.
type socketID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                uint64
}

// query is a netlink message with a struct inet_diag_req_v2.
type query struct {
	Header           unix.NlMsghdr
	Family, Protocol uint8
	_                [2]uint8
	States           uint32
	ID               socketID
}

// report is a netlink message with a struct inet_diag_msg.
type report struct {
	Header        unix.NlMsghdr
	Family, State uint8
	_             [2]uint8
	ID            socketID
	_             [3]uint32
	UID, Inode    uint32
}

// Peer returns the other end of a TCP connection.
func Peer(conn net.Conn) (Socket, error) {
	return Find(conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr))
}

// Find returns the socket with the given ends or, if there is none, one that listens on local.
func Find(local, remote *net.TCPAddr) (Socket, error) {
	const anyCookie, anyState = ^uint64(0), ^uint32(0)
	q := query{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: anyState, ID: socketID{Cookie: anyCookie}}
	q.Header = unix.NlMsghdr{Len: uint32(binary.Size(q)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	localIP, remoteIP := local.IP, remote.IP
	if localIP.To4() != nil {
		q.Family, localIP, remoteIP = unix.AF_INET, localIP.To4(), remoteIP.To4()
	}
	copy(q.ID.Local[:], localIP)
	copy(q.ID.Remote[:], remoteIP)
	binary.BigEndian.PutUint16(q.ID.LocalPort[:], uint16(local.Port))
	binary.BigEndian.PutUint16(q.ID.RemotePort[:], uint16(remote.Port))

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return Socket{}, fmt.Errorf("open sock_diag: %w", err)
	}
	kernel := os.NewFile(uintptr(fd), "sock_diag")
	defer kernel.Close()
	if err := binary.Write(kernel, binary.NativeEndian, q); err != nil {
		return Socket{}, err
	}
	reply := make([]byte, 4096)
	if _, err := kernel.Read(reply); err != nil {
		return Socket{}, err
	}
	var r report
	_ = binary.Read(bytes.NewReader(reply), binary.NativeEndian, &r) // the buffer is long enough
	if r.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		errno := unix.Errno(-int32(binary.NativeEndian.Uint32(reply[unix.NLMSG_HDRLEN:])))
		return Socket{}, fmt.Errorf("sock_diag: %w", errno)
	}
	return Socket{r.UID, r.Inode, r.State == unix.BPF_TCP_ESTABLISHED}, nil
}
