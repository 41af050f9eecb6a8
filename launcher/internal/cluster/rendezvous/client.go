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
}

// reply is the server's answer to a hello. It comes when the node's turn does.
type reply struct {
	// Admitted is set if the node is in the job.
	Admitted *resume.Offer `json:",omitempty"`
	// Refusal says why the node does not fit the job.
	Refusal string `json:",omitempty"`
	// End is set if the job has ended, or failed to form, without the node.
	End *job.Error `json:",omitempty"`
}

// refusal is a failure that trying again will not mend, once handover has passed.
type refusal struct{ error }

// join waits until the server lets this node in. The server may come up later.
func (m *Meeting) join(ctx context.Context, g hello) (io.ReadWriteCloser, error) {
	began := time.Now()
	var refusedSince time.Time
	warned := false
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 500*time.Millisecond) {
		conn, err := m.tryJoin(ctx, g)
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
func (m *Meeting) tryJoin(ctx context.Context, g hello) (io.ReadWriteCloser, error) {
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

	g.NoteEnds(conn)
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
	switch {
	case err != nil:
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
	var err error
	if m.secret, err = findSecret(spec.Environ.Getenv); err != nil {
		return nil, nil, err
	}
	if m.key, err = tlslink.NewKey(m.secret.text, m.label...); err != nil {
		return nil, nil, err
	}
	g := hello{nodeset.NewGreeting(m.name, spec.Nodes.Interface), m.ticket}
	if err := g.Check(); err != nil {
		return nil, nil, err
	}
	g.Network.Pinned = cmp.Or(spec.Rendezvous.LocalAddr, g.Network.Pinned)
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
	if limit := spec.Failure.Timeout; limit > 0 { // once the node has joined, the coordinator keeps the time
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, job.Errorf(job.ExitTimeout,
			"timed out after %v (--timeout), waiting to join the job at %s", limit, m.addresses()[0]))
		defer cancel()
	}
	conn, err := m.join(ctx, g)
	return nil, conn, err
}
