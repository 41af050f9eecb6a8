package rendezvous

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/resume"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tlslink"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// greetingTimeout bounds the wait for a client's first line, and for it to take ours.
	greetingTimeout = 10 * time.Second
	// joinBatch is how long a running job waits for more newcomers before it re-forms.
	joinBatch = time.Second
	// maxStrangers bounds the warnings about callers with another secret.
	maxStrangers = 16
)

// server is the fleet of the gorun that serves a meeting. Its own node is node 0.
type server struct {
	*Meeting
	bind     string
	listener *tlslink.Listener
	// resumer takes the calls of members that reconnect. It has a port of its own, as ranks may borrow the listener's.
	resumer *resume.Server
	changes chan nodeset.Change
	// arrived wakes Form.
	arrived chan struct{}
	// failure is why the last Form failed.
	failure *job.Error

	mu sync.Mutex
	// members are in the job, in node order. waiting are in order of arrival.
	members, waiting []*client
	// admitted are the members that the last Form has returned.
	admitted []*client
	// expected, if not 0, is the number of nodes for which the next Form waits in place of the most.
	expected int
	// strangers are the addresses that have been named for holding another secret.
	strangers []string
	running   bool
	closed    bool
}

// client is a node that has come to the server. The server's own node has no conn.
type client struct {
	*nodeset.Member
	// rank is the place that it asks for, or noRank.
	rank  int
	lease int64
	conn  *nodeset.Conn
	since time.Time
}

func (m *Meeting) serve(parent spawn.Options, g hello) (*server, error) {
	s := &server{Meeting: m, changes: make(chan nodeset.Change, 1), arrived: make(chan struct{}, 1)}
	// Clients may know this node by any of its addresses, unless the job is confined to loopback.
	if pinned, err := netip.ParseAddr(g.Network.Pinned); err == nil && pinned.IsLoopback() {
		s.bind = g.Network.Pinned
	}
	m.key.OnWrongSecret = s.warnOfStranger
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.listen(); err != nil {
		return nil, err
	}
	var err error
	if s.resumer, err = resume.Listen(m.key, s.bind); err != nil {
		s.closed = true
		s.listener.Close()
		return nil, err
	}
	own, err := nodeset.StartMember(parent, job.Host{Name: m.name}, g.Greeting)
	if err != nil {
		s.closed = true
		s.listener.Close()
		s.resumer.Close()
		return nil, err
	}
	s.members = []*client{{Member: own}}
	return s, nil
}

func (s *server) listen() (err error) {
	for _, port := range s.ports {
		s.listener, err = s.key.Listen(net.JoinHostPort(s.bind, strconv.Itoa(port)), s.receive)
		if err == nil {
			return nil
		}
	}
	return job.Errorf(job.ExitInternal, "port %d is not free for the job's nodes to meet "+
		"(choose another with --master-port or --rdzv-endpoint): %w", s.ports[0], err)
}

// warnOfStranger names a caller with another secret, once. Anyone can be one, so the job goes on.
func (s *server) warnOfStranger(caller net.Addr) {
	address, _, _ := net.SplitHostPort(caller.String())
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed && len(s.strangers) < maxStrangers && !slices.Contains(s.strangers, address) {
		s.strangers = append(s.strangers, address)
		s.log.Warn().Msgf("refused a node at %s, whose secret differs from the one in %s; "+
			"if it belongs to this job, %s", address, s.secret.source, sameSecret)
	}
}

// receive puts a client among the waiting, or refuses it.
func (s *server) receive(conn net.Conn) {
	var g hello
	lines := nodeset.NewConn(conn)
	overdue := time.AfterFunc(greetingTimeout, func() { conn.Close() })
	if err := lines.Receive(&g); !overdue.Stop() || err != nil {
		conn.Close()
		return
	}
	node := nodeset.Node{Host: job.Host{Name: g.Name}, Stream: lines, Independent: true}
	if seen, err := netip.ParseAddrPort(conn.RemoteAddr().String()); err == nil { // behind NAT, it is a further one
		node.Sources = append(node.Sources, seen.Addr())
	}
	newcomer := &client{Member: nodeset.NewMember(node, g.Greeting), rank: g.Ticket.NodeRank, conn: lines,
		lease: g.Lease, since: time.Now()}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		conn.Close()
		return
	}
	s.forgetLost()
	if err := s.vet(g); err != nil {
		newcomer.tell(reply{Refusal: err.Error()})
		conn.Close()
		return
	}
	if g.Unchecked && s.elastic() && s.admitted != nil { // a bad node is not worth stopping the ranks for
		newcomer.tell(reply{CheckFirst: true})
		conn.Close()
		return
	}
	lines.Watch(func() {
		// The stream of a member is the coordinator's to close.
		s.mu.Lock()
		defer s.mu.Unlock()
		if slices.Contains(s.waiting, newcomer) {
			newcomer.Close()
		}
	})
	s.waiting = append(s.waiting, newcomer)
	select {
	case s.arrived <- struct{}{}:
	default:
	}
	time.AfterFunc(joinBatch, s.offerGrowth)
}

// vet checks that a client has come for this job, and that its place is free.
func (s *server) vet(g hello) error {
	t := g.Ticket
	switch err := g.Check(); {
	case err != nil:
		return err
	case t.ID != s.ID:
		return fmt.Errorf("its --rdzv-id is %q, not %q: give each job its own port", s.ID, t.ID)
	case t.MinNodes != s.MinNodes || t.MaxNodes != s.MaxNodes:
		return fmt.Errorf("its --nnodes is %d:%d, not %d:%d", s.MinNodes, s.MaxNodes, t.MinNodes, t.MaxNodes)
	case t.NodeTimeout != s.NodeTimeout:
		return fmt.Errorf("its --node-timeout is %v, not %v", s.NodeTimeout, t.NodeTimeout)
	case t.NodeRank < noRank || t.NodeRank >= s.MaxNodes:
		return fmt.Errorf("it has no node %d", t.NodeRank)
	case len(s.waiting) >= 2*s.MaxNodes+16:
		return errors.New("it has spare nodes enough")
	}
	for _, m := range slices.Concat(s.members, s.waiting) {
		if !s.elastic() && t.NodeRank != noRank && t.NodeRank == m.rank {
			return fmt.Errorf("host %s is already node %d: give each node its own --node-rank", m.Name, t.NodeRank)
		}
	}
	return nil
}

func (s *server) forgetLost() {
	s.members = slices.DeleteFunc(s.members, func(m *client) bool { return m.Lost() && !m.Node.Local })
	s.waiting = slices.DeleteFunc(s.waiting, (*client).Lost)
}

// offerGrowth asks the coordinator to re-form the job if a waiting node would fit.
func (s *server) offerGrowth() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forgetLost()
	if s.running && s.elastic() && len(s.waiting) > 0 && len(s.members) < s.MaxNodes {
		select {
		case s.changes <- nodeset.Change{Reason: "host " + s.waiting[0].Name + " joined"}:
		default:
		}
	}
}

// Form waits for the most nodes, or for the fewest and then the last call. Only
// the first attempt has a last call: a job that is under way goes on at once.
func (s *server) Form(ctx context.Context, attempt int) (_ []*nodeset.Node, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() { s.failure, _ = errors.AsType[*job.Error](err) }()
	s.running = false
	if s.members[0].Lost() {
		return nil, nodeset.ErrOwnAgentLost
	}
	slow, overdue := time.After(nodeset.WarnAfter), time.After(s.joinTimeout)
	var lastCall <-chan time.Time
	for called, late := attempt > 0, false; ; {
		s.forgetLost()
		count := len(s.members) + len(s.waiting)
		switch {
		case count >= cmp.Or(s.expected, s.MaxNodes), count >= s.MinNodes && (called || late):
			return s.admit(), nil
		case late:
			return nil, job.Errorf(job.ExitTimeout, "after %v the job has only %s (see --rdzv-conf join_timeout)",
				s.joinTimeout, s.attendance())
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case count >= s.MinNodes && lastCall == nil:
			lastCall = time.After(s.lastCall)
		}
		if s.listener == nil {
			if err := s.listen(); err != nil {
				return nil, err
			}
		}
		warn := false
		s.mu.Unlock()
		select {
		case <-s.arrived:
		case <-ctx.Done():
		case <-lastCall:
			called = true
		case <-overdue:
			late = true
		case <-slow:
			warn = true
		}
		s.mu.Lock()
		if warn {
			s.log.Warn().Msgf("waiting on port %d with %s", s.listener.Port(), s.attendance())
		}
	}
}

// attendance says who has come, and which numbered nodes have not.
func (s *server) attendance() string {
	var names, missing []string
	taken := map[int]bool{}
	for _, m := range slices.Concat(s.members, s.waiting) {
		names, taken[m.rank] = append(names, m.Name), true
	}
	text := fmt.Sprintf("%d of %d nodes: %s", len(names), s.MaxNodes, nodeset.ListNames(names))
	if s.NodeRank == noRank || taken[noRank] {
		return text
	}
	for rank := range s.MaxNodes {
		if !taken[rank] {
			missing = append(missing, strconv.Itoa(rank))
		}
	}
	return text + "; missing: node " + nodeset.ListNames(missing)
}

// admit lets in as many waiting nodes as fit, and returns the job's nodes.
func (s *server) admit() []*nodeset.Node {
	count := min(len(s.waiting), s.MaxNodes-len(s.members))
	newcomers := s.waiting[:count]
	s.waiting = s.waiting[count:]
	// Names in natural order (n9 before n10) keep neighbouring machines next to each other.
	slices.SortStableFunc(newcomers, func(a, b *client) int {
		return cmp.Or(a.rank-b.rank, len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name))
	})
	for _, g := range newcomers {
		stream, offer := s.resumer.Accept(g.conn, g.Resume)
		g.ReadWriteCloser = stream
		g.tell(reply{Admitted: &offer})
		s.members = append(s.members, g)
	}
	if !s.elastic() {
		s.members = seat(s.members)
	}
	if s.lendPort && s.listener != nil {
		s.listener.Close()
		s.listener = nil
	}
	select {
	case <-s.changes:
	default:
	}
	s.running, s.admitted, s.expected = true, slices.Clone(s.members), 0
	var members []*nodeset.Member
	for _, m := range s.members {
		members = append(members, m.Member)
	}
	return nodeset.Addressed(members)
}

// seat gives members the places that they ask for, and the rest those left over.
func seat(members []*client) []*client {
	seated := make([]*client, len(members))
	var rest []*client
	for _, m := range members {
		if rank := m.rank; rank != noRank {
			seated[rank] = m
		} else {
			rest = append(rest, m)
		}
	}
	for i := range seated {
		if seated[i] == nil {
			seated[i], rest = rest[0], rest[1:]
		}
	}
	return seated
}

// tell sends a reply. If that fails, so does the next read from the client.
func (g *client) tell(v reply) {
	overdue := time.AfterFunc(greetingTimeout, func() { g.conn.Close() })
	defer overdue.Stop()
	_ = g.conn.Send(v)
}

func (s *server) Changes() <-chan nodeset.Change { return s.changes }

func (s *server) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.listener != nil {
		s.listener.Close()
	}
	for _, g := range s.waiting {
		switch {
		case s.failure != nil:
			g.tell(reply{End: s.failure})
		case s.running && time.Since(g.since) > handover:
			g.tell(reply{End: &job.Error{Message: "the job ended without needing this spare node"}})
		} // the others try again: they may belong to the next job, or the server may come back
		g.Close()
	}
	for _, m := range s.members {
		m.Close()
	}
	return s.resumer.Close()
}
