package cluster

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/launcher/job"
)

var hostname = sync.OnceValue(func() string {
	name, _ := os.Hostname() // without one, no name matches this machine
	return name
})

var ownAddresses = sync.OnceValue(func() []netip.Addr {
	var own []netip.Addr
	addrs, _ := net.InterfaceAddrs() // without them, no address matches this machine
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			own = append(own, prefix.Addr())
		}
	}
	return own
})

// isThisMachine reports whether a host needs no login. It asks no name server,
// since the name may be an alias that only ssh knows.
func isThisMachine(h job.Host) bool {
	return h.User == "" && h.Port == 0 && isOwnName(h.Name)
}

func isOwnName(name string) bool {
	if addr, err := netip.ParseAddr(name); err == nil {
		return slices.Contains(ownAddresses(), addr)
	}
	name, own := strings.ToLower(name), strings.ToLower(hostname())
	short, _, _ := strings.Cut(own, ".")
	return name == "localhost" || name == own || name == short || strings.HasPrefix(name, own+".")
}

// resolvesHere reports whether a name leads to this machine.
func resolvesHere(ctx context.Context, name string) bool {
	if isOwnName(name) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name) // a pod's name may not exist yet
	return slices.ContainsFunc(addrs, func(addr netip.Addr) bool {
		return addr.IsLoopback() || slices.Contains(ownAddresses(), addr.Unmap())
	})
}

// mergeLocal makes one host of all the names for this machine.
func mergeLocal(given []job.Host) []job.Host {
	var merged []job.Host
	local := -1
	for _, h := range given {
		switch {
		case !isThisMachine(h):
			merged = append(merged, h)
		case local < 0:
			local = len(merged)
			merged = append(merged, h)
		default:
			merged[local].Slots, merged[local].MaxSlots = max(merged[local].Slots, 1)+max(h.Slots, 1), 0
			merged[local].Mentions = slices.Concat(merged[local].Mentions, h.Mentions)
		}
	}
	return merged
}
