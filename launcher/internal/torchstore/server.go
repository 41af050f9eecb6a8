// Package torchstore serves the protocol of PyTorch's TCPStore, through which
// torch's ranks find each other, to clients from torch 2.0 on.
package torchstore

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"
	"time"
)

const loopback = "127.0.0.1"

// Server is a store that starts empty.
type Server struct {
	listeners []net.Listener
	hangUp    context.CancelFunc
}

// Listen serves a store to ranks that are told address and port, and on loopback.
// The protocol has no secret. If all ranks are on this machine, local keeps out
// all but the processes of this user and of root.
func Listen(address string, port int, local bool) (*Server, error) {
	listeners, err := listen(port, hostsFor(address, local)...)
	if err != nil && !errors.Is(err, syscall.EADDRINUSE) { // the address leads here from outside, as through NAT
		listeners, err = listen(port, "")
	}
	if err != nil {
		return nil, err
	}
	ctx, hangUp := context.WithCancel(context.Background())
	contents := newTable()
	for _, listener := range listeners {
		go accept(listener, func(conn net.Conn) {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			if !local || isOurs(conn, listener) {
				contents.serve(conn)
			}
		})
	}
	return &Server{listeners, hangUp}, nil
}

// hostsFor returns where to listen. The empty string is everywhere.
func hostsFor(address string, local bool) []string {
	ip, err := netip.ParseAddr(address)
	if err != nil && local { // ranks try each address of a name
		if found, _ := net.ResolveIPAddr("ip", address); found != nil {
			ip, err = netip.ParseAddr(found.String())
		}
	}
	if err != nil || ip.IsUnspecified() { // on other nodes, a name may stand for any address of this one
		return []string{""}
	}
	return slices.Compact([]string{ip.String(), loopback})
}

func listen(port int, hosts ...string) ([]net.Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // isOurs asks about plain TCP
	var listeners []net.Listener
	for _, host := range hosts {
		listener, err := config.Listen(context.Background(), "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if err != nil {
			closeAll(listeners)
			return nil, err
		}
		listeners = append(listeners, listener)
	}
	return listeners, nil
}

func accept(listener net.Listener, serve func(net.Conn)) {
	for {
		switch conn, err := listener.Accept(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // out of descriptors, until a client leaves
			time.Sleep(50 * time.Millisecond)
		default:
			go serve(conn)
		}
	}
}

// Close frees the port, and drops all clients.
func (s *Server) Close() {
	closeAll(s.listeners)
	s.hangUp()
}

func closeAll(listeners []net.Listener) {
	for _, listener := range listeners {
		_ = listener.Close() // it fails only if it is closed
	}
}
