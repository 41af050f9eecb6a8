package rendezvous

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/plugin/etcdproc"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/netif"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// The keys of a job in etcd. docs/dev/protocol.md describes them.
const (
	keyHost  = "host"
	keyState = "state"
	keyNodes = "nodes/"
	keyEnded = "ended/"
)

const (
	// etcdPause is the time between two tries, or two looks at something that is awaited.
	etcdPause = 250 * time.Millisecond
	// leaveTimeout bounds the wait for etcd to take back the leases of a node that exits.
	leaveTimeout = 2 * time.Second
)

// hostRecord is the value of keyHost. It has no Port while the coordinator takes no nodes.
type hostRecord struct {
	Job     string
	Network netif.Node
	Port    int
}

// nodeRecord is the value of a key in keyNodes.
type nodeRecord struct {
	Name string
	// Job is the one that the node has taken part in, if any, and Heard when it last heard from a coordinator.
	Job   string
	Heard time.Time
}

// election is a node's way into a job whose server is chosen through etcd, again and again.
type election struct {
	settings *etcdSettings
	// timeout is --node-timeout.
	timeout  time.Duration
	client   *etcdproc.Client
	deadline *spawn.Deadline
	renewing sync.WaitGroup

	record  nodeRecord
	current *term
	// spent are the leases of terms that have ended, until etcd has revoked them.
	spent []int64
	// stream leads to the coordinator of the current term, if that is another node. dead is the lease of one that died.
	stream *followedStream
	dead   int64
}

func (e *election) key(name string) string { return e.settings.folder + name }

// entry ends with the lease, unless that is 0.
func (e *election) entry(name string, value any, lease int64) etcdproc.Entry {
	text, _ := json.Marshal(value) // the records are plain data
	return etcdproc.Entry{Key: e.key(name), Value: text, Lease: lease}
}

// get decodes the value of a key, if there is one, and returns its lease.
func (e *election) get(name string, value any) (lease int64, err error) {
	found, err := e.client.Do(etcdproc.Request{Op: etcdproc.Transact, Get: e.key(name)})
	if err != nil || len(found.Entries) == 0 {
		return 0, err
	}
	return found.Entries[0].Lease, decode(found.Entries[0], value)
}

func decode(entry etcdproc.Entry, value any) error {
	if err := json.Unmarshal(entry.Value, value); err != nil {
		return job.Usagef("the key %s in etcd is not gorun's (%w): choose another --rdzv-id", entry.Key, err)
	}
	return nil
}

// pause waits before the next try.
func pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
	case <-time.After(etcdPause):
	}
	return context.Cause(ctx)
}

// elect returns the fleet, or the stream to another node's. It waits for etcd if that is down.
func (m *Meeting) elect(ctx context.Context, parent spawn.Options, g hello) (nodeset.Fleet, io.ReadWriteCloser, error) {
	e := m.election
	for since, warned := time.Now(), false; ; {
		fleet, stream, err := m.runFor(ctx, parent, g)
		failure, _ := errors.AsType[*etcdproc.Error](err)
		if _, ended := errors.AsType[*job.Error](err); err == nil || ended {
			return fleet, stream, err
		}
		switch waited := time.Since(since); {
		case errors.Is(err, errHostChanged), errors.Is(err, errLapsed):
			since = time.Now()
		case failure != nil && failure.Refused && e.record.Job == "":
			return nil, nil, job.Usagef("%v cannot be used (see --rdzv-conf): %w", e.settings, err)
		case waited > m.joinTimeout:
			return nil, nil, job.Errorf(job.ExitTimeout,
				"%v has not answered within %v (see --rdzv-conf join_timeout): %w", e.settings, m.joinTimeout, err)
		case waited > nodeset.WarnAfter && !warned && ctx.Err() == nil:
			warned = true
			m.log.Warn().Msgf("still waiting for %v: %v", e.settings, err)
		}
		if err := pause(ctx); err != nil {
			return nil, nil, err
		}
	}
}

// runFor begins a term, in which this node serves if it is the first to put keyHost.
func (m *Meeting) runFor(
	ctx context.Context, parent spawn.Options, g hello,
) (nodeset.Fleet, io.ReadWriteCloser, error) {
	e := m.election
	e.endTerm()
	t, err := e.newTerm(m.log)
	if err != nil {
		return nil, nil, err
	}
	e.current, g.Lease = t, t.lease
	ctx, cancel := t.within(ctx)
	defer cancel()
	// The new key comes before the old lease goes, so that a coordinator which awaits the latter sees this node.
	own := e.entry(keyNodes+strconv.FormatInt(t.lease, 16), e.record, t.lease)
	if _, err := e.client.Do(etcdproc.Request{Op: etcdproc.Transact, Put: []etcdproc.Entry{own}}); err != nil {
		return nil, nil, err
	}
	if err := e.revokeSpent(); err != nil {
		return nil, nil, err
	}
	claim, err := e.client.Do(etcdproc.Request{
		Op: etcdproc.Transact, Guard: e.key(keyHost), Put: []etcdproc.Entry{e.entry(keyHost, hostRecord{}, t.lease)},
	})
	if err != nil {
		return nil, nil, err
	}
	if err := e.checkEnded(); err != nil { // after the claim, as a coordinator stores the end before it lets go
		return nil, nil, err
	}
	if claim.OK {
		fleet, err := m.lead(ctx, t, parent, g)
		return fleet, nil, err
	}
	stream, err := m.follow(ctx, t, parent, g)
	return nil, stream, err
}

// checkEnded returns the result of this node's job if that is over.
func (e *election) checkEnded() error {
	if e.record.Job == "" {
		return nil
	}
	var result *job.Error
	if _, err := e.get(keyEnded+e.record.Job+"/", &result); err != nil || result == nil {
		return err
	}
	if result.Code == 0 {
		return &job.Error{Message: "the job has succeeded without this node"}
	}
	return result
}

// follow joins the node that holds keyHost.
func (m *Meeting) follow(ctx context.Context, t *term, parent spawn.Options, g hello) (io.ReadWriteCloser, error) {
	var host hostRecord
	for began := time.Now(); ; {
		lease, err := t.get(keyHost, &host)
		if err != nil {
			return nil, err
		} else if lease == 0 {
			return nil, errHostChanged
		}
		t.followed.Store(lease)
		suspect := lease == t.dead && time.Since(began) < 2*staleAge
		if suspect {
			err = t.revokeIfStale(lease)
		} else if host.Port != 0 {
			break
		}
		if err == nil {
			err = pause(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	m.published, m.reached = host.addresses(g.Network), time.Time{}
	conn, err := m.join(ctx, parent, g)
	if !m.reached.IsZero() { // a spare belongs to the job too
		t.record.Job = host.Job
	}
	if err != nil {
		return nil, err
	}
	stream := &followedStream{Stream: conn}
	t.stream = stream
	context.AfterFunc(t.ctx, func() { stream.Close() })
	return stream, nil
}

// revokeIfStale spares the job the wait for the lease of a coordinator that has been seen to die.
func (e *election) revokeIfStale(lease int64) error {
	found, err := e.client.Do(etcdproc.Request{Op: etcdproc.Inspect, Lease: lease})
	if err == nil && found.Age >= staleAge {
		_, err = e.client.Do(etcdproc.Request{Op: etcdproc.Revoke, Lease: lease})
	}
	return err
}

// addresses lists where a node with that network may reach the coordinator.
func (h hostRecord) addresses(own netif.Node) []string {
	port := strconv.Itoa(h.Port)
	if h.Network.Pinned != "" {
		return []string{net.JoinHostPort(h.Network.Pinned, port)}
	}
	var found []string
	for _, a := range h.Network.Addresses {
		ip := a.Prefix.Addr()
		if !slices.ContainsFunc(own.Addresses, func(b netif.Address) bool { return b.Prefix.Addr() == ip }) {
			found = append(found, net.JoinHostPort(ip.String(), port))
		}
	}
	if found == nil { // it is this machine
		return []string{net.JoinHostPort("127.0.0.1", port)}
	}
	return found
}

// endTerm notes what the term has shown. Nothing of the job may be left on this node.
func (e *election) endTerm() {
	t := e.current
	if t == nil {
		return
	}
	if e.stream != nil {
		e.record.Heard = time.Unix(0, e.stream.heard.Load())
		if e.stream.gone.Load() {
			e.dead = t.followed.Load()
		}
	}
	t.end()
	e.current, e.stream, e.spent = nil, nil, append(e.spent, t.lease)
}

func (e *election) revokeSpent() error {
	for ; len(e.spent) > 0; e.spent = e.spent[1:] {
		if _, err := e.client.Do(etcdproc.Request{Op: etcdproc.Revoke, Lease: e.spent[0]}); err != nil {
			return fmt.Errorf("give a lease back: %w", err)
		}
	}
	return nil
}

// close gives the node's leases back. Without etcd they run out by themselves.
func (e *election) close() {
	e.endTerm()
	overdue := time.AfterFunc(leaveTimeout, e.client.Close)
	defer overdue.Stop()
	_ = e.revokeSpent()
	e.client.Close()
	e.renewing.Wait()
	_ = e.deadline.Close() // it is only memory
}
