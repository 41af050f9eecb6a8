package survey

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"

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
func (v *Surveyor) masterPort(r *job.Rendezvous) (int, error) {
	port := r.MasterPort
	if _, text, err := net.SplitHostPort(r.Endpoint); err == nil && r.MaxNodes <= 1 {
		port, _ = strconv.Atoi(text) // the command line has checked it
	}
	// Between nodes, the rendezvous has set MasterPort, or cleared it to keep the port for itself.
	if port == 0 || r.Backend == "c10d" {
		return v.freePort()
	}
	if err := tryPort(port, true); err != nil {
		return 0, fmt.Errorf("port %d cannot be the MASTER_PORT: %w: give another --master-port, "+
			"or none to get a free one", port, err)
	}
	return port, nil
}

// freePort returns a port that nothing uses and that no other gorun has chosen.
func (v *Surveyor) freePort() (int, error) {
	var err error
	start := rand.IntN(portCount)
	for i := range portCount {
		port := firstPort + (start+i)%portCount
		if err = tryPort(port, false); err == nil && v.reserve(port) {
			return port, nil
		}
	}
	return 0, fmt.Errorf("no port from %d to %d is free (%w): give one with --master-port", firstPort,
		firstPort+portCount-1, err)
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

// reserve tells other goruns that a port is taken, by holding a name in the
// abstract socket namespace until this process ends or v reserves another port.
func (v *Surveyor) reserve(port int) bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return true
	}
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: "@gorun-port/" + strconv.Itoa(port)}); err != nil {
		_ = unix.Close(fd)
		return err != unix.EADDRINUSE //nolint:errorlint // a bare errno
	}
	_ = v.reserved.Close() // there is none at first
	v.reserved = os.NewFile(uintptr(fd), "port")
	return true
}
