package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/internal/plugin/etcdproc"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
)

const (
	// leaseMargin is how much longer etcd keeps a lease than the node counts on it. Its ranks are killed in that time.
	leaseMargin = 5 * time.Second
	// staleAge is an age that a lease does not reach while its node lives and reaches etcd.
	staleAge = 4 * time.Second
	// quietEtcd is how long renewals may fail before the node says so.
	quietEtcd = 5 * time.Second
)

var (
	errHostChanged = errors.New("the job's coordinator has left")
	errLapsed      = fmt.Errorf("%w, as its lease in etcd has run out", nodeset.ErrDeposed)
)

// term is a node's time under one lease and one coordinator. The node has ranks only within a term, and its keeper
// kills them if the lease is not renewed. So once a lease is gone from etcd, so are that node's ranks.
type term struct {
	*election
	lease int64
	// ctx ends when the lease runs out, or the coordinator that the node follows has lost its key.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// followed is the lease of that coordinator, or 0.
	followed atomic.Int64

	// extending is held to close over, so that no late renewal moves the next term's deadline.
	extending sync.Mutex
	over      chan struct{}
}

// newTerm takes a lease, and renews it until the term ends.
func (e *election) newTerm(log zerolog.Logger) (*term, error) {
	asked := spawn.Uptime()
	seconds := (e.timeout + leaseMargin + time.Second - 1) / time.Second
	granted, err := e.client.Do(etcdproc.Request{Op: etcdproc.Grant, TTL: int64(seconds)})
	if err != nil {
		return nil, err
	}
	e.deadline.Set(asked + e.timeout)
	t := &term{election: e, lease: granted.Lease, over: make(chan struct{})}
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	e.renewing.Go(func() { t.keep(log) })
	return t, nil
}

// keep goes on after the coordinator has left, as the node may still be stopping its ranks.
func (t *term) keep(log zerolog.Logger) {
	answered, warned := time.Now(), false
	// The first renewal comes at once, since a grant that was slow has used up some of the lease.
	for wait := time.Duration(0); ; wait = min(time.Second, t.timeout/5) {
		select {
		case <-t.over:
			return
		case <-time.After(wait):
		}
		asked := spawn.Uptime()
		renewed, err := t.client.Do(etcdproc.Request{Op: etcdproc.Renew, Lease: t.lease})
		switch {
		case !t.extend(asked, renewed.OK, err == nil):
			return
		case err == nil:
			if warned {
				log.Warn().Msgf("etcd is back after %v", time.Since(answered).Round(time.Second))
			}
			answered, warned = time.Now(), false
			t.checkHost()
		case !warned && time.Since(answered) > quietEtcd:
			warned = true
			log.Warn().Msgf("%v does not answer (%v); this node ends its ranks after %v of that (--node-timeout)",
				t.settings, err, t.timeout)
		}
	}
}

// extend moves the deadline after a renewal, and reports whether the lease still holds. One that has run out stays so.
func (t *term) extend(asked time.Duration, renewed, answered bool) bool {
	t.extending.Lock()
	defer t.extending.Unlock()
	select {
	case <-t.over:
		return false
	default:
	}
	switch {
	case t.deadline.Passed(), answered && !renewed:
		t.deadline.Set(0)
		t.cancel(errLapsed)
		return false
	case renewed:
		t.deadline.Set(asked + t.timeout)
	}
	return true
}

// checkHost leaves a failure to the next renewal.
func (t *term) checkHost() {
	if lease := t.followed.Load(); lease != 0 && t.ctx.Err() == nil {
		held, err := t.client.Do(etcdproc.Request{Op: etcdproc.Transact, Guard: t.key(keyHost), Lease: lease})
		if err == nil && !held.OK {
			t.cancel(errHostChanged)
		}
	}
}

// within returns a context that also ends with the term's.
func (t *term) within(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(t.ctx, func() { cancel(context.Cause(t.ctx)) })
	return ctx, func() { stop(); cancel(nil) }
}

// end stops the renewals. Nothing of the job may be left on this node.
func (t *term) end() {
	t.extending.Lock()
	defer t.extending.Unlock()
	close(t.over)
	t.cancel(nil)
}
