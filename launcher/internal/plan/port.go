package plan

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// Ports come from below the kernel's ephemeral range, torch's defaults and
// Kubernetes' node ports. So no outgoing connection takes one in the seconds
// before rank 0 binds it.
const (
	firstPort = 20000
	portCount = 9000
)

// masterPort returns the port on which rank 0 hosts torch's store.
func masterPort(r *job.Rendezvous) (int, error) {
	port := r.MasterPort
	if _, text, err := net.SplitHostPort(r.Endpoint); err == nil && r.MaxNodes <= 1 {
		port, _ = strconv.Atoi(text) // the command line has checked it
	}
	// Between nodes, the rendezvous has set MasterPort, or cleared it to keep the port for itself.
	if port == 0 || r.Backend == "c10d" {
		return freePort()
	}
	if err := tryPort(port, true); err != nil {
		return 0, fmt.Errorf("port %d cannot be the MASTER_PORT: %w: give another --master-port, or none to get a free one", port, err)
	}
	return port, nil
}

// freePort returns a port that nothing uses and that no other gorun has chosen.
func freePort() (int, error) {
	var err error
	start := rand.IntN(portCount)
	for i := range portCount {
		port := firstPort + (start+i)%portCount
		if err = tryPort(port, false); err == nil && claim(port) {
			return port, nil
		}
	}
	return 0, fmt.Errorf("no port from %d to %d is free (%w): give one with --master-port", firstPort, firstPort+portCount-1, err)
}

// tryPort binds a port and lets it go, without ever listening. With reuse, it
// passes over closed connections that linger, as servers do.
func tryPort(port int, reuse bool) error {
	var address unix.Sockaddr = &unix.SockaddrInet6{Port: port}
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0) // the default, on most systems
	} else {
		address = &unix.SockaddrInet4{Port: port}
		if fd, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
	}
	defer unix.Close(fd)
	if reuse {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
			return err
		}
	}
	return unix.Bind(fd, address)
}

// claimed is the socket that holds this process's latest claim, or 0.
var claimed struct {
	sync.Mutex
	fd int
}

// claim tells other goruns that a port is taken, by holding a name in the
// abstract socket namespace until this process ends or claims another port.
func claim(port int) bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return true
	}
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: "@gorun-port/" + strconv.Itoa(port)}); err != nil {
		_ = unix.Close(fd)
		return err != unix.EADDRINUSE //nolint:errorlint // a bare errno
	}
	claimed.Lock()
	defer claimed.Unlock()
	if claimed.fd != 0 {
		_ = unix.Close(claimed.fd)
	}
	claimed.fd = fd
	return true
}
