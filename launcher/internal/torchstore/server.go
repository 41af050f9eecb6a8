// Package torchstore serves the protocol of PyTorch's TCPStore, through which
// torch's ranks find each other, to clients from torch 2.0 on.
package torchstore

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"

	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/sockdiag"
)

const loopback = "127.0.0.1"

// Server is a store that starts empty.
type Server struct {
	listeners []net.Listener
	hangUp    context.CancelFunc
}

// Config says where ranks find the store, and who they are: the protocol has no secret.
type Config struct {
	// Address and Port are what the ranks are told. The store also listens on loopback.
	Address string
	Port    int
	// Nodes are the addresses of the machines that are let in, besides this one.
	// Without any, only this machine's processes of this user and of root are.
	Nodes []netip.Addr
	// Refused is told of the first caller that is not let in.
	Refused func(caller net.Addr)
}

func (c *Config) admits(conn net.Conn, listener net.Listener) bool {
	if len(c.Nodes) == 0 {
		return isOurs(conn, listener)
	}
	caller := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	return caller.IsLoopback() || slices.Contains(c.Nodes, caller)
}

// isOurs reports whether the other end of conn is on this machine, and belongs to
// this user or to root. A kernel that cannot find the listener cannot tell, and lets all in.
func isOurs(conn net.Conn, listener net.Listener) bool {
	if peer, err := sockdiag.Peer(conn); err == nil {
		return peer.Inode != 0 && (peer.UID == 0 || int(peer.UID) == os.Geteuid())
	}
	own := listener.Addr().(*net.TCPAddr)
	_, err := sockdiag.Find(own, &net.TCPAddr{IP: own.IP})
	return err != nil
}

// Listen starts a store.
func Listen(c Config) (*Server, error) {
	listeners, err := listen(c.Port, hostsFor(c.Address, len(c.Nodes) == 0)...)
	if err != nil && !errors.Is(err, syscall.EADDRINUSE) { // the address leads here from outside, as through NAT
		listeners, err = listen(c.Port, "")
	}
	if err != nil {
		return nil, err
	}
	ctx, hangUp := context.WithCancel(context.Background())
	contents := newTable()
	var refused sync.Once
	for _, listener := range listeners {
		serve := func(conn net.Conn) {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			if c.admits(conn, listener) {
				contents.serve(conn)
			} else {
				refused.Do(func() { c.Refused(conn.RemoteAddr()) })
			}
		}
		go service.Accept(listener, func(conn net.Conn) { go serve(conn) }, func(error) {})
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
	config := net.ListenConfig{KeepAlive: -1} // the coordinator decides when a silent node is lost
	config.SetMultipathTCP(false)             // isOurs asks about plain TCP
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
