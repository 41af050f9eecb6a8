package rendezvous

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/plugin/etcdproc"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// regroupTimeout is how long a new coordinator waits for the nodes that etcd knows of, if it has enough already.
	regroupTimeout = 10 * time.Second
	// keepResult is how long etcd can tell a node that comes back that its job is over.
	keepResult = 7 * 24 * time.Hour
)

// stateRecord is the value of keyState.
type stateRecord struct {
	// Job tells apart the jobs that have had one --rdzv-id.
	Job string
	// Members are the leases of the nodes that may have ranks.
	Members []int64
	// Coordinator is what the coordinator has saved.
	Coordinator json.RawMessage `json:",omitempty"`
}

// host is the server that etcd has chosen. It is a [nodeset.Durable].
type host struct {
	*server
	term      *term
	state     stateRecord
	lastHeard time.Time
	// unfit says that this node has failed its health check, and ended that the job has a result.
	unfit, ended bool
}

// lead takes the job over, or begins one, once this node holds keyHost.
func (m *Meeting) lead(ctx context.Context, t *term, parent spawn.Options, g hello) (nodeset.Fleet, error) {
	h := &host{term: t}
	if _, err := t.get(keyState, &h.state); err != nil {
		return nil, err
	}
	if err := m.outwait(ctx, t, h.state.Members); err != nil {
		return nil, err
	}
	h.state.Members = nil
	present, err := h.takeStock()
	if err != nil {
		return nil, err
	}
	if h.server, err = m.serve(parent, g); err != nil {
		return nil, job.Errorf(job.ExitCode(err), "%w", err)
	}
	if h.state.Coordinator != nil {
		h.expected, h.lastCall = min(max(present, m.MinNodes), m.MaxNodes), regroupTimeout
	}
	t.record.Job = h.state.Job
	published := hostRecord{Job: h.state.Job, Network: g.Network, Port: h.listener.Port()}
	err = h.write(ctx, etcdproc.Request{
		Put: []etcdproc.Entry{t.entry(keyState, h.state, 0), t.entry(keyHost, published, t.lease)},
	})
	if err != nil {
		return nil, errors.Join(err, h.Close())
	}
	m.log.Debug().Msg("this node coordinates the job")
	return h, nil
}

// outwait returns once the leases are gone, and with them the ranks of the last attempt.
func (m *Meeting) outwait(ctx context.Context, t *term, leases []int64) error {
	for began, warned := time.Now(), false; len(leases) > 0; {
		found, err := t.client.Do(etcdproc.Request{Op: etcdproc.Inspect, Lease: leases[0]})
		if err != nil {
			return err
		} else if !found.OK {
			leases = leases[1:]
			continue
		}
		if !warned && time.Since(began) > nodeset.WarnAfter {
			warned = true
			m.log.Warn().Msgf("waiting for the nodes of the last attempt of %s to end their ranks; "+
				"one that is silent has %v (--node-timeout)", m.ID, t.timeout+leaseMargin)
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
	return nil
}

// takeStock counts the nodes that live. If none of them has taken part in the stored job, that is dead,
// and a new one begins.
func (h *host) takeStock() (present int, err error) {
	t := h.term
	nodes, err := t.client.Do(etcdproc.Request{Op: etcdproc.Transact, Get: t.key(keyNodes)})
	if err != nil {
		return 0, err
	}
	lives := false
	for _, entry := range nodes.Entries {
		var node nodeRecord
		if err := decode(entry, &node); err != nil {
			return 0, err
		}
		lease, err := t.client.Do(etcdproc.Request{Op: etcdproc.Inspect, Lease: entry.Lease})
		if err != nil {
			return 0, err
		} else if !lease.OK { // since the listing, the node may have taken a new lease under another key
			return h.takeStock()
		} else if lease.Age >= staleAge {
			continue
		}
		present++
		if node.Job != "" && node.Job == h.state.Job {
			lives = true
			if node.Heard.After(h.lastHeard) {
				h.lastHeard = node.Heard
			}
		}
	}
	if !lives {
		h.state = stateRecord{Job: strconv.FormatInt(t.lease, 16)}
	}
	return present, nil
}

// write applies a transaction if this node still holds keyHost. Repeating it must do no harm.
func (h *host) write(ctx context.Context, request etcdproc.Request) error {
	t := h.term
	request.Op, request.Guard, request.Lease = etcdproc.Transact, t.key(keyHost), t.lease
	done, err := h.persist(ctx, request)
	if err == nil && !done.OK {
		t.cancel(errLapsed)
	}
	if err == nil {
		err = h.Deposed()
	}
	return err
}

// persist repeats a request until etcd answers it.
func (h *host) persist(ctx context.Context, request etcdproc.Request) (etcdproc.Reply, error) {
	for warned := false; ; {
		if err := h.Deposed(); err != nil {
			return etcdproc.Reply{}, err
		}
		reply, err := h.term.client.Do(request)
		if err == nil {
			return reply, nil
		}
		if !warned {
			warned = true
			h.log.Warn().Msgf("waiting for %v to store the job's state: %v", h.term.settings, err)
		}
		if err := pause(ctx); err != nil {
			return etcdproc.Reply{}, err
		}
	}
}

func (h *host) Deposed() error {
	if h.term.deadline.Passed() || h.term.ctx.Err() != nil {
		return errLapsed
	}
	return nil
}

func (h *host) Past() ([]byte, time.Time) {
	if h.lastHeard.Unix() <= 0 {
		return h.state.Coordinator, time.Now()
	}
	return h.state.Coordinator, h.lastHeard
}

func (h *host) Form(ctx context.Context, attempt int) ([]*nodeset.Node, error) {
	if h.unfit {
		return nil, nodeset.ErrUnfit
	}
	ctx, cancel := h.term.within(ctx)
	defer cancel()
	if h.expected > 0 {
		attempt = 0 // for a last call
	}
	nodes, err := h.server.Form(ctx, attempt)
	if err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.state.Members = nil // the coordinator has waited for those that it has lost to end their ranks
	for _, member := range h.admitted {
		h.state.Members = append(h.state.Members, member.lease)
	}
	return nodes, nil
}

// Replace can spare this node too, which then leaves the job.
func (h *host) Replace(bad []*nodeset.Node) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.suffice(bad) {
		return false
	}
	h.unfit = slices.Contains(bad, &h.members[0].Node)
	return true
}

func (h *host) Save(ctx context.Context, state []byte) error {
	h.state.Coordinator = state
	return h.write(ctx, etcdproc.Request{Put: []etcdproc.Entry{h.term.entry(keyState, h.state, 0)}})
}

// End also withdraws the port, so that the next job of this name does not take this one for its own.
func (h *host) End(ctx context.Context, result error) error {
	h.ended = true
	stored := job.Error{Code: job.ExitCode(result)}
	if result != nil {
		stored.Message, _, _ = strings.Cut(result.Error(), "\n")
	}
	kept, err := h.persist(ctx, etcdproc.Request{Op: etcdproc.Grant, TTL: int64(keepResult / time.Second)})
	if err != nil {
		return err
	}
	t := h.term
	return h.write(ctx, etcdproc.Request{
		Put: []etcdproc.Entry{
			t.entry(keyEnded+h.state.Job+"/", stored, kept.Lease), t.entry(keyHost, hostRecord{}, t.lease),
		},
		Delete: []string{t.key(keyState)},
	})
}

func (h *host) Close() error {
	h.term.record.Heard = time.Time{}
	if !h.ended { // the nodes that wait are to find the next coordinator
		h.mu.Lock()
		h.running, h.failure = false, nil
		h.mu.Unlock()
	}
	return h.server.Close()
}
