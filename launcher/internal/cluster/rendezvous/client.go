package rendezvous

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/netif"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/resume"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tlslink"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// handover is how long the previous job on the same port may take to end after
// its first node has. A script that runs two jobs in a row meets it.
const handover = 3 * time.Second

// hello is a client's first line.
type hello struct {
	nodeset.Greeting
	Ticket ticket
	// Lease is the node's in etcd, or 0.
	Lease int64 `json:",omitempty"`
	// Unchecked says that the node has a health check, which it has yet to run.
	Unchecked bool `json:",omitempty"`
}

// reply is the server's answer to a hello. It comes when the node's turn does.
type reply struct {
	// Admitted is set if the node is in the job.
	Admitted *resume.Offer `json:",omitempty"`
	// Refusal says why the node does not fit the job.
	Refusal string `json:",omitempty"`
	// CheckFirst asks the node to come again once it has passed its health check.
	CheckFirst bool `json:",omitempty"`
	// End is set if the job has ended, or failed to form, without the node.
	End *job.Error `json:",omitempty"`
}

// refusal is a failure that trying again will not mend, once handover has passed.
type refusal struct{ error }

var errCheckFirst = errors.New("the job takes only nodes that have passed their health check")

// join waits until the server lets this node in. The server may come up later.
func (m *Meeting) join(ctx context.Context, parent spawn.Options, g hello) (*resume.Stream, error) {
	began := time.Now()
	var refusedSince time.Time
	warned := false
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 500*time.Millisecond) {
		conn, err := m.tryJoin(ctx, g)
		if errors.Is(err, errCheckFirst) {
			if err := m.checkHealth(ctx, parent); err != nil {
				return nil, err
			}
			g.Unchecked = false
			continue
		}
		if _, ended := errors.AsType[*job.Error](err); err == nil || ended {
			return conn, err
		}
		if _, refused := errors.AsType[refusal](err); !refused {
			refusedSince = time.Time{}
		} else if refusedSince.IsZero() {
			refusedSince = time.Now()
		} else if time.Since(refusedSince) > handover {
			return nil, job.Usagef("the job at %s refused this node: %w", m.addresses()[0], err)
		}
		if m.election != nil && m.reached.After(began) { // a spare has waited, and its server may be being replaced
			began = m.reached
		}
		if waited := time.Since(began); waited > m.joinTimeout {
			return nil, job.Errorf(job.ExitTimeout,
				"no gorun let this node in at %s within %v (see --rdzv-conf join_timeout): %w",
				m.addresses()[0], m.joinTimeout, err)
		} else if waited > nodeset.WarnAfter && !warned && ctx.Err() == nil {
			warned = true
			m.log.Warn().Msgf("still waiting for the job's first node at %s: %v", m.addresses()[0], err)
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

// tryJoin greets the server once, and waits for its reply.
func (m *Meeting) tryJoin(ctx context.Context, g hello) (*resume.Stream, error) {
	conn, err := m.key.DialAny(ctx, m.addresses())
	if errors.Is(err, tlslink.ErrWrongSecret) {
		return nil, refusal{fmt.Errorf(
			"the secret in %s differs from the job's: %s; if it is another job, give each its own port",
			m.secret.source, sameSecret)}
	}
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	slow := time.AfterFunc(nodeset.WarnAfter, func() {
		m.log.Warn().Msgf("waiting at %s for the job to start, or for a place in it", conn.RemoteAddr())
	})
	defer slow.Stop()

	g.Network.NoteEnds(conn)
	beacon, err := resume.NewBeacon(conn)
	if err != nil {
		conn.Close()
		return nil, err
	}
	g.Resume = beacon.Address()
	server := nodeset.NewConn(conn)
	var v reply
	if err = server.Send(g); err == nil {
		err = server.Receive(&v)
	}
	if err != nil || v.Refusal == "" {
		m.reached = time.Now()
	}
	switch {
	case err != nil:
	case v.CheckFirst:
		err = errCheckFirst
	case v.Admitted != nil:
		return beacon.Join(server, m.key, *v.Admitted), nil
	case v.End != nil:
		err = v.End
	default:
		err = refusal{errors.New(v.Refusal)}
	}
	beacon.Close()
	conn.Close()
	return nil, err
}

// Attend returns the fleet, if this gorun is the server, and otherwise the stream that leads to the server.
func (m *Meeting) Attend(
	ctx context.Context, spec *job.Spec, parent spawn.Options, log zerolog.Logger,
) (nodeset.Fleet, io.ReadWriteCloser, error) {
	m.log = log
	if m.spec == nil {
		m.spec, m.came = spec, time.Now()
	}
	var err error
	if m.secret, err = findSecret(spec.Environ.Getenv); err != nil {
		return nil, nil, err
	}
	if m.key, err = tlslink.NewKey(m.secret.text, m.label...); err != nil {
		return nil, nil, err
	}
	g := hello{
		Greeting: nodeset.NewGreeting(m.name, spec.Nodes.Interface), Ticket: m.ticket,
		Unchecked: spec.Failure.HealthCheck != "",
	}
	if err := g.Check(); err != nil {
		return nil, nil, err
	}
	g.Network.Pinned = cmp.Or(spec.Rendezvous.LocalAddr, g.Network.Pinned)
	if limit := spec.Failure.Timeout; limit > 0 { // once the node has joined, the coordinator keeps the time
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, m.came.Add(limit), job.Errorf(job.ExitTimeout,
			"timed out after %v (--timeout), waiting to join the job %v", limit, m))
		defer cancel()
	}
	if m.election != nil {
		return m.elect(ctx, parent, g)
	}
	if m.serves != nil && *m.serves || m.serves == nil && netif.ResolvesHere(ctx, m.endpoint) {
		fleet, err := m.serve(parent, g)
		if err == nil {
			return fleet, nil, nil
		}
		// Of several goruns on the endpoint's machine, the first one serves.
		if m.serves != nil || !errors.Is(err, syscall.EADDRINUSE) {
			return nil, nil, err
		}
	}
	conn, err := m.join(ctx, parent, g)
	if err != nil {
		return nil, nil, err
	}
	return nil, conn, nil
}
