package netif

import (
	"net/netip"
	"strconv"
	"strings"
	"testing"
)

// node builds a Node from "local>remote" and addresses written as "name prefix speed".
func node(stack, connection string, addresses ...string) Node {
	n := Node{Stack: stack}
	if local, remote, known := strings.Cut(connection, ">"); known {
		n.Local, n.Remote = netip.MustParseAddr(local), netip.MustParseAddr(remote)
	}
	for _, text := range addresses {
		f := strings.Fields(text)
		speed, _ := strconv.Atoi(f[2])
		n.Addresses = append(n.Addresses, Address{Interface: f[0], Prefix: netip.MustParsePrefix(f[1]), Speed: speed})
	}
	return n
}

func TestChoose(t *testing.T) {
	pinned := node("b", "", "eth0 10.0.0.2/24 0")
	pinned.Pinned = "b.example"
	for _, c := range []struct {
		name, want string
		nodes      []Node
	}{
		{"one machine", "127.0.0.1 127.0.0.1",
			[]Node{node("a", "", "eth0 10.0.0.1/24 0"), node("a", "", "eth0 10.0.0.1/24 0")}},
		{"pinned", "10.0.0.1 b.example", []Node{node("a", "", "eth0 10.0.0.1/24 0"), pinned}},
		{"a faster network", "10.9.0.1 10.9.0.2", []Node{
			node("a", "", "eth0 10.0.0.1/24 1000", "ib0 10.9.0.1/16 200000"),
			node("b", "10.0.0.2>10.0.0.1", "eth0 10.0.0.2/24 1000", "ib0 10.9.0.2/16 200000"),
		}},
		{"the proven network among equals", "10.1.0.1 10.1.0.2", []Node{
			node("a", "10.0.0.1>10.0.0.1", "eth0 10.0.0.1/24 1000", "eth1 10.1.0.1/24 1000"),
			node("b", "10.1.0.2>10.1.0.1", "eth0 10.0.0.2/24 1000", "eth1 10.1.0.2/24 1000"),
		}},
		{"bridges that lead nowhere", "10.0.0.1 10.0.0.2", []Node{
			node("a", "", "vm0 192.168.5.1/24 10000", "docker0 172.17.0.1/16 10000", "eth0 10.0.0.1/24 1000"),
			node("b", "", "vm0 192.168.5.1/24 10000", "docker0 172.17.0.2/16 10000", "eth0 10.0.0.2/24 1000"),
		}},
		{"routed pods", "10.244.1.5 10.244.2.7", []Node{
			node("a", "", "net1 192.168.1.1/24 0", "eth0 10.244.1.5/32 0"),
			node("b", "10.244.2.7>10.244.1.5", "net1 192.168.2.1/24 0", "eth0 10.244.2.7/32 0"),
		}},
		{"nothing known", "10.1.0.1 fd00::2",
			[]Node{node("a", "", "eth0 10.1.0.1/24 0"), node("b", "", "eth0 fd00::2/64 0")}},
	} {
		if got := strings.Join(Choose(c.nodes), " "); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestFilter(t *testing.T) {
	for _, filter := range []string{"lo", "absent0, l?", "127.0.0.0/8"} {
		if n, err := Describe(filter); err != nil || n.Pinned != "127.0.0.1" {
			t.Errorf("%q pinned %q, %v", filter, n.Pinned, err)
		}
	}
	if _, err := Describe("absent0"); err == nil || !strings.Contains(err.Error(), "lo 127.0.0.1/8") {
		t.Errorf("the error does not list the interfaces: %v", err)
	}
}
