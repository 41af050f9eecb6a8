package torchstore

import (
	"encoding/binary"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// isOurs reports whether the other end of conn is on this machine, and belongs to
// this user or to root. A kernel that cannot find the listener cannot tell, and lets all in.
func isOurs(conn net.Conn, listener net.Listener) bool {
	if peer, found := findSocket(conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr)); found {
		// A closed socket lingers with no owner, which reads as root.
		return peer.Inode != 0 && (peer.UID == 0 || int(peer.UID) == os.Geteuid())
	}
	own := listener.Addr().(*net.TCPAddr)
	_, canTell := findSocket(own, &net.TCPAddr{IP: own.IP})
	return !canTell
}

// socketID, socketQuery and socketInfo are inet_diag_sockid, inet_diag_req_v2 and inet_diag_msg of sock_diag(7).
type socketID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                uint64
}

type socketQuery struct {
	Header           unix.NlMsghdr
	Family, Protocol uint8
	_                [2]uint8
	States           uint32
	ID               socketID
}

type socketInfo struct {
	Header        unix.NlMsghdr
	Family, State uint8
	_             [2]uint8
	ID            socketID
	_             [3]uint32
	UID, Inode    uint32
}

// findSocket asks the kernel for the TCP socket with the given ends.
func findSocket(local, remote *net.TCPAddr) (info socketInfo, found bool) {
	q := socketQuery{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: ^uint32(0)}
	q.ID.Cookie = ^uint64(0) // any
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
		return info, false
	}
	kernel := os.NewFile(uintptr(fd), "sock_diag")
	defer kernel.Close()
	// A read takes the start of one message, and that of an error is shorter or has another type.
	found = binary.Write(kernel, binary.NativeEndian, q) == nil && binary.Read(kernel, binary.NativeEndian, &info) == nil
	return info, found && info.Header.Type == unix.SOCK_DIAG_BY_FAMILY
}
