package cluster

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/netif"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// protocol is the version of all that a coordinator and an agent say to each other.
const protocol = 1

// maxLine bounds a line that is read before frames begin.
const maxLine = 256 << 10

// greeting is a node's first line to the coordinator.
type greeting struct {
	Protocol int
	Name     string
	Network  netif.Node
	// Problem says why the node cannot take part.
	Problem string `json:",omitempty"`
	// Ticket is set at a rendezvous.
	Ticket ticket `json:",omitzero"`
}

func newGreeting(name, interfaces string) greeting {
	g := greeting{Protocol: protocol, Name: name}
	var err error
	if g.Network, err = netif.Describe(interfaces); err != nil {
		g.Problem = err.Error()
	}
	return g
}

// noteEnds records the connection over which the greeting will go.
func (g *greeting) noteEnds(conn net.Conn) {
	local, _ := netip.ParseAddrPort(conn.LocalAddr().String())
	remote, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	g.Network.Local, g.Network.Remote = local.Addr(), remote.Addr()
}

func (g *greeting) check() error {
	if g.Protocol != protocol {
		return job.Errorf(job.ExitInternal, "gorun on host %s speaks protocol %d, and this one %d: install one version on all nodes",
			g.Name, g.Protocol, protocol)
	}
	if g.Problem != "" {
		return job.Usagef("host %s: %s", g.Name, g.Problem)
	}
	return nil
}

// stream is a connection that carries lines of JSON until the node is part of
// the job, and frames from then on.
type stream struct {
	io.WriteCloser
	reader *bufio.Reader
	// peeked, if not nil, is closed when watch has stopped using the reader.
	peeked chan struct{}
	// explain, if set, replaces the error of a failed Read.
	explain func(error) error
}

func newStream(conn io.ReadWriteCloser) *stream {
	return &stream{WriteCloser: conn, reader: bufio.NewReader(conn)}
}

func (s *stream) Read(p []byte) (int, error) {
	if s.peeked != nil {
		<-s.peeked
	}
	n, err := s.reader.Read(p)
	if err != nil && s.explain != nil {
		err = s.explain(err)
	}
	return n, err
}

// watch calls broken if the stream ends before any more data comes, so that a
// node is missed even while nobody reads from it.
func (s *stream) watch(broken func()) {
	s.peeked = make(chan struct{})
	go func() {
		_, err := s.reader.Peek(1)
		close(s.peeked)
		if err != nil {
			broken()
		}
	}()
}

var errLongLine = fmt.Errorf("a line is over the limit of %d bytes", maxLine)

func (s *stream) readLine() ([]byte, error) {
	var line []byte
	for len(line) < maxLine {
		part, err := s.reader.ReadSlice('\n')
		if line = append(line, part...); !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
	return line, errLongLine
}

func (s *stream) receive(v any) error {
	line, err := s.readLine()
	if err != nil {
		return err
	}
	return json.Unmarshal(line, v)
}

func (s *stream) send(v any) error { return json.NewEncoder(s).Encode(v) }

// member is a node whose agent has greeted. It is the node's Stream, and so
// learns when the coordinator gives the node up.
type member struct {
	io.ReadWriteCloser
	greeting
	node nodeset.Node
	lost atomic.Bool
}

func newMember(node nodeset.Node, g greeting) *member {
	m := &member{ReadWriteCloser: node.Stream, greeting: g, node: node}
	m.node.Stream = m
	for _, a := range g.Network.Addresses {
		m.node.Sources = append(m.node.Sources, a.Prefix.Addr())
	}
	return m
}

func (m *member) Close() error {
	m.lost.Store(true)
	return m.ReadWriteCloser.Close()
}

// startLocal starts this machine's own agent.
func startLocal(host job.Host, g greeting) (*member, error) {
	if err := g.check(); err != nil {
		return nil, err
	}
	node, err := nodeset.StartLocal(host)
	if err != nil {
		return nil, err
	}
	return newMember(*node, g), nil
}

// address chooses the network that joins the members, and returns their nodes.
func address(members []*member) []*nodeset.Node {
	networks, nodes := make([]netif.Node, len(members)), make([]*nodeset.Node, len(members))
	for i, m := range members {
		networks[i], nodes[i] = m.Network, &m.node
	}
	for i, chosen := range netif.Choose(networks) {
		nodes[i].Address = chosen
	}
	return nodes
}
