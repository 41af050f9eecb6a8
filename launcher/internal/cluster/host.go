package cluster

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

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tlslink"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// greetingTimeout bounds the wait for a guest's first line, and for it to take ours.
	greetingTimeout = 10 * time.Second
	// joinBatch is how long a running job waits for more newcomers before it re-forms.
	joinBatch = time.Second
	// maxStrangers bounds the warnings about callers with another secret.
	maxStrangers = 16
)

// hostFleet is the fleet of the gorun that hosts a meeting. Its own node is node 0.
type hostFleet struct {
	meeting
	key      *tlslink.Key
	log      zerolog.Logger
	bind     string
	listener *tlslink.Listener
	changes  chan nodeset.Change
	// arrived wakes Form.
	arrived chan struct{}
	// failure is why the last Form failed.
	failure *job.Error

	mu sync.Mutex
	// members are in the job, in node order. waiting are in order of arrival.
	members []*member
	waiting []*guest
	// strangers are the addresses that have been named for holding another secret.
	strangers []string
	running   bool
	closed    bool
}

// guest is a node that waits for its verdict.
type guest struct {
	*member
	conn  net.Conn
	lines *stream
	since time.Time
}

func hostMeeting(m meeting, key *tlslink.Key, g greeting, log zerolog.Logger) (*hostFleet, error) {
	f := &hostFleet{meeting: m, key: key, log: log, changes: make(chan nodeset.Change, 1), arrived: make(chan struct{}, 1)}
	// Guests may know this node by any of its addresses, unless the job is confined to loopback.
	if pinned, err := netip.ParseAddr(g.Network.Pinned); err == nil && pinned.IsLoopback() {
		f.bind = g.Network.Pinned
	}
	key.OnWrongSecret = f.warnOfStranger
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.listen(); err != nil {
		return nil, err
	}
	g.Ticket.NodeRank = 0
	own, err := startLocal(job.Host{Name: m.name}, g)
	if err != nil {
		f.closed = true
		f.listener.Close()
		return nil, err
	}
	f.members = []*member{own}
	return f, nil
}

func (f *hostFleet) listen() (err error) {
	for _, port := range f.ports {
		if f.listener, err = f.key.Listen(net.JoinHostPort(f.bind, strconv.Itoa(port)), f.receive); err == nil {
			return nil
		}
	}
	return job.Errorf(job.ExitInternal, "port %d is not free for the job's nodes to meet (choose another with --master-port or --rdzv-endpoint): %w",
		f.ports[0], err)
}

// warnOfStranger names a caller with another secret, once. Anyone can be one, so the job goes on.
func (f *hostFleet) warnOfStranger(caller net.Addr) {
	address, _, _ := net.SplitHostPort(caller.String())
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.closed && len(f.strangers) < maxStrangers && !slices.Contains(f.strangers, address) {
		f.strangers = append(f.strangers, address)
		f.log.Warn().Msgf("refused a node at %s, whose secret differs from the one in %s; if it belongs to this job, %s",
			address, f.secret.source, sameSecret)
	}
}

// receive puts a guest among the waiting, or refuses it.
func (f *hostFleet) receive(conn net.Conn) {
	var g greeting
	lines := newStream(conn)
	overdue := time.AfterFunc(greetingTimeout, func() { conn.Close() })
	if err := lines.receive(&g); !overdue.Stop() || err != nil {
		conn.Close()
		return
	}
	lines.explain = explainLink
	node := nodeset.Node{Host: job.Host{Name: g.Name}, Stream: lines, Independent: true}
	if seen, err := netip.ParseAddrPort(conn.RemoteAddr().String()); err == nil { // NAT makes it none of the node's own
		node.Sources = append(node.Sources, seen.Addr())
	}
	newcomer := &guest{member: newMember(node, g), conn: conn, lines: lines, since: time.Now()}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		conn.Close()
		return
	}
	f.forgetLost()
	if err := f.vet(g); err != nil {
		newcomer.tell(verdict{Refusal: err.Error()})
		conn.Close()
		return
	}
	lines.watch(func() {
		// The stream of a member is the coordinator's to close.
		f.mu.Lock()
		defer f.mu.Unlock()
		if slices.Contains(f.waiting, newcomer) {
			newcomer.Close()
		}
	})
	f.waiting = append(f.waiting, newcomer)
	select {
	case f.arrived <- struct{}{}:
	default:
	}
	time.AfterFunc(joinBatch, f.offerGrowth)
}

// vet checks that a guest has come for this job, and that its place is free.
func (f *hostFleet) vet(g greeting) error {
	t := g.Ticket
	switch err := g.check(); {
	case err != nil:
		return err
	case t.ID != f.ID:
		return fmt.Errorf("its --rdzv-id is %q, not %q: give each job its own port", f.ID, t.ID)
	case t.MinNodes != f.MinNodes || t.MaxNodes != f.MaxNodes:
		return fmt.Errorf("its --nnodes is %d:%d, not %d:%d", f.MinNodes, f.MaxNodes, t.MinNodes, t.MaxNodes)
	case t.NodeRank < noRank || t.NodeRank >= f.MaxNodes:
		return fmt.Errorf("it has no node %d", t.NodeRank)
	case len(f.waiting) >= 2*f.MaxNodes+16:
		return errors.New("it has spare nodes enough")
	}
	for _, m := range f.present() {
		if !f.elastic() && t.NodeRank != noRank && t.NodeRank == m.Ticket.NodeRank {
			return fmt.Errorf("host %s is already node %d: give each node its own --node-rank", m.Name, t.NodeRank)
		}
	}
	return nil
}

// present returns the members and then the waiting.
func (f *hostFleet) present() []*member {
	all := slices.Clone(f.members)
	for _, g := range f.waiting {
		all = append(all, g.member)
	}
	return all
}

func (f *hostFleet) forgetLost() {
	f.members = slices.DeleteFunc(f.members, func(m *member) bool { return m.lost.Load() && !m.node.Local })
	f.waiting = slices.DeleteFunc(f.waiting, func(g *guest) bool { return g.lost.Load() })
}

// offerGrowth asks the coordinator to re-form the job if a waiting node would fit.
func (f *hostFleet) offerGrowth() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.forgetLost()
	if f.running && f.elastic() && len(f.waiting) > 0 && len(f.members) < f.MaxNodes {
		select {
		case f.changes <- nodeset.Change{Reason: "host " + f.waiting[0].Name + " joined"}:
		default:
		}
	}
}

// Form waits for the most nodes, or for the fewest and then the last call. Only
// the first attempt has a last call: a job that is under way goes on at once.
func (f *hostFleet) Form(ctx context.Context, attempt int) ([]*nodeset.Node, error) {
	nodes, err := f.form(ctx, attempt)
	f.failure, _ = errors.AsType[*job.Error](err)
	return nodes, err
}

func (f *hostFleet) form(ctx context.Context, attempt int) ([]*nodeset.Node, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.running = false
	if f.members[0].lost.Load() {
		return nil, errOwnAgentLost
	}
	slow, overdue := time.After(quietWait), time.After(f.joinTimeout)
	var lastCall <-chan time.Time
	for called, late := attempt > 0, false; ; {
		f.forgetLost()
		count := len(f.members) + len(f.waiting)
		switch {
		case count >= f.MaxNodes, count >= f.MinNodes && (called || late):
			return f.admit(), nil
		case late:
			return nil, job.Errorf(job.ExitTimeout, "after %v the job has only %s (see --rdzv-conf join_timeout)", f.joinTimeout, f.rollCall())
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case count >= f.MinNodes && lastCall == nil:
			lastCall = time.After(f.lastCall)
		}
		if f.listener == nil {
			if err := f.listen(); err != nil {
				return nil, err
			}
		}
		warn := false
		f.mu.Unlock()
		select {
		case <-f.arrived:
		case <-ctx.Done():
		case <-lastCall:
			called = true
		case <-overdue:
			late = true
		case <-slow:
			warn = true
		}
		f.mu.Lock()
		if warn {
			f.log.Warn().Msgf("waiting on port %d with %s", f.listener.Port(), f.rollCall())
		}
	}
}

// rollCall says who has come, and which numbered nodes have not.
func (f *hostFleet) rollCall() string {
	var names, missing []string
	taken := map[int]bool{}
	for _, m := range f.present() {
		names, taken[m.Ticket.NodeRank] = append(names, m.Name), true
	}
	text := fmt.Sprintf("%d of %d nodes: %s", len(names), f.MaxNodes, listNames(names))
	if f.NodeRank == noRank || taken[noRank] {
		return text
	}
	for rank := range f.MaxNodes {
		if !taken[rank] {
			missing = append(missing, strconv.Itoa(rank))
		}
	}
	return text + "; missing: node " + listNames(missing)
}

// admit lets in as many waiting nodes as fit, and returns the job's nodes.
func (f *hostFleet) admit() []*nodeset.Node {
	count := min(len(f.waiting), f.MaxNodes-len(f.members))
	newcomers := f.waiting[:count]
	f.waiting = f.waiting[count:]
	// Names in natural order (n9 before n10) keep neighbouring machines next to each other.
	slices.SortStableFunc(newcomers, func(a, b *guest) int {
		return cmp.Or(a.Ticket.NodeRank-b.Ticket.NodeRank, len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name))
	})
	for _, g := range newcomers {
		g.tell(verdict{Admitted: true})
		f.members = append(f.members, g.member)
	}
	if !f.elastic() {
		f.members = seat(f.members)
	}
	if f.lendPort && f.listener != nil {
		f.listener.Close()
		f.listener = nil
	}
	select {
	case <-f.changes:
	default:
	}
	f.running = true
	return address(f.members)
}

// seat gives members the places that they ask for, and the rest those left over.
func seat(members []*member) []*member {
	seated := make([]*member, len(members))
	var rest []*member
	for _, m := range members {
		if rank := m.Ticket.NodeRank; rank != noRank {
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

// tell sends a verdict. If that fails, so does the next read from the guest.
func (g *guest) tell(v verdict) {
	overdue := time.AfterFunc(greetingTimeout, func() { g.conn.Close() })
	defer overdue.Stop()
	_ = g.lines.send(v)
}

func (f *hostFleet) Changes() <-chan nodeset.Change { return f.changes }

func (f *hostFleet) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	if f.listener != nil {
		f.listener.Close()
	}
	for _, g := range f.waiting {
		switch {
		case f.failure != nil:
			g.tell(verdict{End: f.failure})
		case f.running && time.Since(g.since) > handover:
			g.tell(verdict{End: &job.Error{Message: "the job ended without needing this spare node"}})
		} // the others try again: they may belong to the next job, or the host may come back
		g.Close()
	}
	for _, m := range f.members {
		m.Close()
	}
	return nil
}
