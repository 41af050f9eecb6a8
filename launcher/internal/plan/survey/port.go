package survey

import (
	"errors"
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

// masterPorts returns the port on which rank 0 hosts torch's store, and if ahead, that of the attempt after it.
func (v *Surveyor) masterPorts(r *job.Rendezvous, ahead bool) (port, next int, err error) {
	port = r.MasterPort
	if _, text, err := net.SplitHostPort(r.Endpoint); err == nil && r.MaxNodes <= 1 {
		port, _ = strconv.Atoi(text) // the command line has checked it
	}
	// Between nodes, the rendezvous has set MasterPort, or cleared it to keep the port for itself.
	if port == 0 || r.Backend == "c10d" {
		return v.freePorts(ahead)
	}
	if err := tryPort(port, true); err != nil {
		return 0, 0, fmt.Errorf("port %d cannot be the MASTER_PORT: %w: give another --master-port, "+
			"or none to get a free one", port, err)
	}
	return port, port, nil
}

// reservation keeps other goruns from a port for as long as name is open.
type reservation struct {
	port int
	name *os.File
}

// freePorts gives up the ports that are spent or taken, and reserves others in their place.
func (v *Surveyor) freePorts(ahead bool) (port, next int, err error) {
	for len(v.reserved) > 0 && (v.spent || tryPort(v.reserved[0].port, false) != nil) {
		defer v.reserved[0].name.Close() // only then, so that it is not chosen again
		v.reserved, v.spent = v.reserved[1:], false
	}
	for v.spent = false; len(v.reserved) == 0 || ahead && len(v.reserved) == 1; {
		if err := v.addFreePort(); err != nil {
			return 0, 0, err
		}
	}
	return v.reserved[0].port, v.reserved[len(v.reserved)-1].port, nil
}

// addFreePort reserves a port that nothing uses and that no other gorun has chosen.
func (v *Surveyor) addFreePort() error {
	var err error
	start := rand.IntN(portCount)
	for i := range portCount {
		port := firstPort + (start+i)%portCount
		if err = tryPort(port, false); err == nil && v.reserve(port) {
			return nil
		}
	}
	return fmt.Errorf("no port from %d to %d is free (%w): give one with --master-port", firstPort,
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

// reserve tells other goruns that a port is taken, by holding a name in the abstract socket namespace.
func (v *Surveyor) reserve(port int) bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	name := os.NewFile(uintptr(fd), "port") // nil if there is no socket, and the port is taken without one
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrUnix{Name: "@gorun-port/" + strconv.Itoa(port)})
	}
	if errors.Is(err, unix.EADDRINUSE) {
		_ = name.Close() // it holds nothing
		return false
	}
	v.reserved = append(v.reserved, reservation{port, name})
	return true
}
