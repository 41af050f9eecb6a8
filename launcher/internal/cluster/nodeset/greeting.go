package nodeset

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/netif"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// maxLine bounds a line that is read before frames begin.
const maxLine = 256 << 10

// Greeting is a node's first line to the coordinator.
type Greeting struct {
	Protocol int
	Name     string
	Network  netif.Node
	// Resume is the address of the node's beacon or, over ssh, of its socket. See package resume.
	Resume string `json:",omitempty"`
	// Problem says why the node cannot take part.
	Problem string `json:",omitempty"`
}

// NewGreeting describes this node. interfaces is the value of --interface.
func NewGreeting(name, interfaces string) Greeting {
	g := Greeting{Protocol: nodeproto.Version, Name: name}
	var err error
	if g.Network, err = netif.Describe(interfaces); err != nil {
		g.Problem = err.Error()
	}
	return g
}

// Check reports why the node cannot take part.
func (g *Greeting) Check() error {
	if g.Protocol != nodeproto.Version {
		return job.Errorf(job.ExitInternal,
			"gorun on host %s speaks protocol %d, and this one %d: install one version on all nodes",
			g.Name, g.Protocol, nodeproto.Version)
	}
	if g.Problem != "" {
		return job.Usagef("host %s: %s", g.Name, g.Problem)
	}
	return nil
}

// Conn is a connection that carries lines of JSON until the node is part of
// the job, and frames from then on.
type Conn struct {
	io.WriteCloser
	reader *bufio.Reader
	// peeked, if not nil, is closed when watch has stopped using the reader.
	peeked chan struct{}
	// Explain, if set, replaces the error of a failed Read.
	Explain func(error) error
}

// NewConn wraps a connection.
func NewConn(conn io.ReadWriteCloser) *Conn {
	return &Conn{WriteCloser: conn, reader: bufio.NewReader(conn)}
}

func (s *Conn) Read(p []byte) (int, error) {
	if s.peeked != nil {
		<-s.peeked
	}
	n, err := s.reader.Read(p)
	if err != nil && s.Explain != nil {
		err = s.Explain(err)
	}
	return n, err
}

// Watch calls broken if the stream ends before any more data comes, so that a
// node is missed even while nobody reads from it.
func (s *Conn) Watch(broken func()) {
	s.peeked = make(chan struct{})
	go func() {
		_, err := s.reader.Peek(1)
		close(s.peeked)
		if err != nil {
			broken()
		}
	}()
}

// ErrLongLine comes with the start of a line that is too long to hold.
var ErrLongLine = fmt.Errorf("a line is over the limit of %d bytes", maxLine)

// ReadLine returns the next line.
func (s *Conn) ReadLine() ([]byte, error) {
	var line []byte
	for len(line) < maxLine {
		part, err := s.reader.ReadSlice('\n')
		if line = append(line, part...); !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
	return line, ErrLongLine
}

// Receive reads a line of JSON.
func (s *Conn) Receive(v any) error {
	line, err := s.ReadLine()
	if err != nil {
		return err
	}
	return json.Unmarshal(line, v)
}

// Send writes a line of JSON.
func (s *Conn) Send(v any) error { return json.NewEncoder(s).Encode(v) }

// Member is a node whose agent has greeted. It is the node's Stream, and so
// learns when the coordinator gives the node up.
type Member struct {
	io.ReadWriteCloser
	Greeting
	Node Node
	lost atomic.Bool
}

// NewMember joins a node to its greeting.
func NewMember(node Node, g Greeting) *Member {
	m := &Member{ReadWriteCloser: node.Stream, Greeting: g, Node: node}
	m.Node.Stream = m
	for _, a := range g.Network.Addresses {
		m.Node.Sources = append(m.Node.Sources, a.Prefix.Addr())
	}
	return m
}

// Lost reports whether the stream has been closed.
func (m *Member) Lost() bool { return m.lost.Load() }

// Unwrap lets a [nodeproto.Peer] find a stream that is a [nodeproto.Link].
func (m *Member) Unwrap() io.ReadWriteCloser { return m.ReadWriteCloser }

// Close gives the node up.
func (m *Member) Close() error {
	m.lost.Store(true)
	return m.ReadWriteCloser.Close()
}

// StartMember starts this machine's own agent.
func StartMember(parent spawn.Options, host job.Host, g Greeting) (*Member, error) {
	if err := g.Check(); err != nil {
		return nil, err
	}
	node, err := StartLocal(parent, host)
	if err != nil {
		return nil, err
	}
	return NewMember(*node, g), nil
}

// Addressed chooses the network that joins the members, and returns their nodes.
func Addressed(members []*Member) []*Node {
	networks, nodes := make([]netif.Node, len(members)), make([]*Node, len(members))
	for i, m := range members {
		networks[i], nodes[i] = m.Network, &m.Node
	}
	for i, chosen := range netif.Choose(networks) {
		nodes[i].Address = chosen
	}
	return nodes
}
