// Package netif chooses the address by which each node's peers reach it.
//
// Every node describes its interfaces with [Describe], and the coordinator
// compares the descriptions with [Choose].
package netif

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Address is one address of an interface that is up.
type Address struct {
	Interface string
	// Prefix holds the address and the length of its subnet.
	Prefix netip.Prefix
	// Speed is in Mbit/s, or 0 if the driver does not say.
	Speed int `json:",omitempty"`
	// Default is true if the interface has the default route.
	Default bool `json:",omitempty"`
}

// Node is what a node knows of its network.
type Node struct {
	// Stack is equal for nodes that share one network stack, loopback included.
	Stack string
	// Addresses are in order of preference.
	Addresses []Address
	// Pinned is the address that the user chose for this node, if any.
	Pinned string `json:",omitempty"`
	// Local and Remote are the ends of the connection that joined the node to
	// the job, where known. They show a network that works.
	Local, Remote netip.Addr `json:",omitzero"`
}

// Describe lists this node's addresses. If filter, the value of --interface,
// is not empty, the first address that it matches is pinned.
func Describe(filter string) (Node, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return Node{}, fmt.Errorf("list network interfaces: %w", err)
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/net")
	var node Node
	if len(boot) > 0 && namespace != "" {
		node.Stack = strings.TrimSpace(string(boot)) + namespace
	}
	routed := defaultInterface()
	for _, ifc := range interfaces {
		if ifc.Flags&net.FlagUp == 0 || ifc.Flags&net.FlagRunning == 0 {
			continue
		}
		addrs, _ := ifc.Addrs() // an interface that has just gone has none
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil &&
				(prefix.Addr().Is4() || !prefix.Addr().IsLinkLocalUnicast()) {
				node.Addresses = append(node.Addresses, Address{ifc.Name, prefix, speed(ifc.Name), ifc.Name == routed})
			}
		}
	}
	slices.SortStableFunc(node.Addresses, func(a, b Address) int { return a.demerit() - b.demerit() })
	if filter != "" {
		node.Pinned, err = match(node.Addresses, filter)
	}
	return node, err
}

// NoteEnds records the connection over which the description will go.
func (n *Node) NoteEnds(conn net.Conn) {
	local, _ := netip.ParseAddrPort(conn.LocalAddr().String())
	remote, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	n.Local, n.Remote = local.Addr(), remote.Addr()
}

// Endpoints returns where others may reach a port on which the node listens.
func (n Node) Endpoints(port int) (all []string) {
	for _, a := range n.Addresses {
		if host := a.Prefix.Addr().String(); n.Pinned == "" || host == n.Pinned {
			all = append(all, net.JoinHostPort(host, strconv.Itoa(port)))
		}
	}
	return all
}

// PinnedInterface names the interface that has the pinned address, if any does.
func (n Node) PinnedInterface() string {
	for _, a := range n.Addresses {
		if a.Prefix.Addr().String() == n.Pinned {
			return a.Interface
		}
	}
	return ""
}

// demerit orders addresses by how likely other nodes are to reach them.
func (a Address) demerit() int {
	demerit := 0
	for _, against := range []bool{a.Prefix.Addr().IsLoopback(), a.hostOnly(), !a.Default, a.Prefix.Addr().Is6()} {
		if demerit *= 2; against {
			demerit++
		}
	}
	return demerit
}

// hostOnly reports whether the address is of a kind that leads to this node's
// own containers, virtual machines or management controller.
func (a Address) hostOnly() bool {
	if addr := a.Prefix.Addr(); addr.IsLoopback() || addr.IsLinkLocalUnicast() {
		return true
	}
	return slices.ContainsFunc([]string{"docker", "br-", "virbr", "lxcbr", "lxdbr", "podman", "cni", "kube-",
		"nodelocaldns"},
		func(prefix string) bool { return strings.HasPrefix(a.Interface, prefix) })
}

// match returns the first address that the earliest possible item of filter
// matches. An item is an interface's name, a pattern such as ib*, or a subnet.
func match(addresses []Address, filter string) (string, error) {
	for item := range strings.SplitSeq(filter, ",") {
		item = strings.TrimSpace(item)
		subnet, _ := netip.ParsePrefix(item) // an invalid one contains nothing
		for _, a := range addresses {
			if named, _ := path.Match(item, a.Interface); named || subnet.Contains(a.Prefix.Addr()) {
				return a.Prefix.Addr().String(), nil
			}
		}
	}
	var have []string
	for _, a := range addresses {
		have = append(have, a.Interface+" "+a.Prefix.String())
	}
	return "",
		fmt.Errorf("--interface %q matches no interface that is up: this node has %s", filter, strings.Join(have, ", "))
}

func speed(name string) int {
	text, _ := os.ReadFile(filepath.Join("/sys/class/net", name, "speed"))
	mbits, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return max(mbits, 0)
}

func defaultInterface() string {
	table, _ := os.ReadFile("/proc/self/net/route")
	const name, destination, mask = 0, 1, 7
	for line := range strings.Lines(string(table)) {
		if f := strings.Fields(line); len(f) > mask && f[destination] == "00000000" && f[mask] == "00000000" {
			return f[name]
		}
	}
	return ""
}
