package netif

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"
)

func isOwnAddress(addr netip.Addr) bool {
	own, _ := net.InterfaceAddrs() // without them, no address matches this machine
	return slices.ContainsFunc(own, func(a net.Addr) bool { return strings.HasPrefix(a.String(), addr.String()+"/") })
}

// IsOwnName reports whether a name or address is this machine's, without asking a name server.
func IsOwnName(name string) bool {
	if addr, err := netip.ParseAddr(name); err == nil {
		return isOwnAddress(addr)
	}
	own, _ := os.Hostname() // without one, no name matches this machine
	name, own = strings.ToLower(name), strings.ToLower(own)
	short, _, _ := strings.Cut(own, ".")
	return name == "localhost" || name == own || name == short || strings.HasPrefix(name, own+".")
}

// ResolvesHere reports whether a name leads to this machine.
func ResolvesHere(ctx context.Context, name string) bool {
	if IsOwnName(name) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name) // a pod's name may not exist yet
	return slices.ContainsFunc(addrs, func(addr netip.Addr) bool {
		return addr.IsLoopback() || isOwnAddress(addr.Unmap())
	})
}
