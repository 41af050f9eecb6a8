package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tlslink"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// handover is how long the previous job on the same port may take to end after
// its first node has. A script that runs two jobs in a row meets it.
const handover = 3 * time.Second

// verdict is the host's answer to a greeting. It comes when the node's turn does.
type verdict struct {
	Admitted bool `json:",omitempty"`
	// Refusal says why the node does not fit the job.
	Refusal string `json:",omitempty"`
	// End is set if the job has ended, or failed to form, without the node.
	End *job.Error `json:",omitempty"`
}

// refusal is a failure that trying again will not mend, once handover has passed.
type refusal struct{ error }

// join waits until the host lets this node in. The host may come up later.
func (m meeting) join(ctx context.Context, key *tlslink.Key, g greeting, log zerolog.Logger) (io.ReadWriteCloser, error) {
	began := time.Now()
	var refusedSince time.Time
	warned := false
	for pause := 10 * time.Millisecond; ; pause = min(pause*3/2, 500*time.Millisecond) {
		conn, err := m.knock(ctx, key, g, log)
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
			return nil, job.Errorf(job.ExitTimeout, "no gorun let this node in at %s within %v (see --rdzv-conf join_timeout): %w",
				m.addresses()[0], m.joinTimeout, err)
		} else if waited > quietWait && !warned && ctx.Err() == nil {
			warned = true
			log.Warn().Msgf("still waiting for the job's first node at %s: %v", m.addresses()[0], err)
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

// knock greets the host once, and waits for its verdict.
func (m meeting) knock(ctx context.Context, key *tlslink.Key, g greeting, log zerolog.Logger) (io.ReadWriteCloser, error) {
	conn, err := key.DialAny(ctx, m.addresses())
	if errors.Is(err, tlslink.ErrWrongSecret) {
		return nil, refusal{fmt.Errorf(
			"the secret in %s differs from the job's: %s; if it is another job, give each its own port",
			m.secret.source, sameSecret)}
	}
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	slow := time.AfterFunc(quietWait, func() {
		log.Warn().Msgf("waiting at %s for the job to start, or for a place in it", conn.RemoteAddr())
	})
	defer slow.Stop()

	g.noteEnds(conn)
	host := newStream(conn)
	var v verdict
	if err = host.send(g); err == nil {
		err = host.receive(&v)
	}
	switch {
	case err != nil:
	case v.Admitted:
		host.explain = explainLink
		return host, nil
	case v.End != nil:
		err = v.End
	default:
		err = refusal{errors.New(v.Refusal)}
	}
	conn.Close()
	return nil, err
}

// explainLink words the end of a link for the user.
func explainLink(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) {
		return errLinkClosed
	}
	return err
}

var errLinkClosed = errors.New("its gorun ended or closed the link")
