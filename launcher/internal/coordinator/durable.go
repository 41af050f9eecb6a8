package coordinator

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/signals"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// A job on a [nodeset.Durable] fleet outlives its coordinator. The next one reads the ledger, and
// treats its last attempt as one that has just ended.

const (
	// These keep a ledger well within the 1.5 MiB that etcd takes in a request.
	maxLedgerAttempts, maxLedgerCause, maxLedgerHosts = 500, 400, 8
	// partingTimeout bounds the wait for the store once the ranks have ended for good.
	partingTimeout = 10 * time.Second
)

type ledger struct {
	JobID    string
	Began    time.Time
	Attempts []pastAttempt
}

// pastAttempt has no Halted if it was running when it was saved. Its cause is then the loss of that coordinator.
type pastAttempt struct {
	Number, Restarts     int
	Began, Halted        time.Time `json:",omitzero"`
	Code                 int
	Cause, Planned, Host string   `json:",omitempty"`
	Unhealthy            []string `json:",omitempty"`
}

// inherit takes over the job's identity and attempts from an earlier coordinator, if it had one.
func (c *coordinator) inherit() error {
	fleet, durable := c.Fleet.(nodeset.Durable)
	if !durable {
		return nil
	}
	state, lastHeard := fleet.Past()
	if state == nil {
		return nil
	}
	var l ledger
	if err := json.Unmarshal(state, &l); err != nil {
		return fmt.Errorf("the job's stored state cannot be read: %w", err)
	}
	c.jobID, c.began = l.JobID, l.Began
	for _, past := range l.Attempts {
		t := &attempt{
			Attempt: jobplan.Attempt{JobID: c.jobID, Number: past.Number, Restarts: past.Restarts},
			began:   past.Began, halted: past.Halted, unhealthy: past.Unhealthy,
			cause: &cause{err: &job.Error{Code: past.Code, Message: past.Cause}, planned: past.Planned},
		}
		if past.Host != "" {
			t.cause.node = &node{name: past.Host}
		}
		if t.halted.IsZero() {
			t.halt(time.Since(lastHeard))
		}
		for len(c.history) < t.Number { // only their number is known
			c.history = append(c.history, &attempt{
				Attempt: jobplan.Attempt{Number: len(c.history)}, halted: cmp.Or(t.began, t.halted),
			})
		}
		c.attempt, c.history = t, append(c.history, t)
	}
	if len(c.history) > 0 {
		c.Log.Warn().Msg("this node takes over as the job's coordinator")
	}
	return nil
}

// ledger describes the job as the next coordinator should find it if this one goes now.
func (c *coordinator) ledger() []byte {
	l := ledger{JobID: c.jobID, Began: c.began}
	for _, t := range c.history[max(len(c.history)-maxLedgerAttempts, 0):] {
		past := pastAttempt{
			Number: t.Number, Restarts: t.Restarts, Began: t.began, Halted: t.halted, Host: c.Spec.Origin,
			Code: job.ExitCode(t.result()), Unhealthy: t.unhealthy[:min(len(t.unhealthy), maxLedgerHosts)],
		}
		switch {
		case t.cause == nil:
			past.Began, past.Code = time.Now(), job.ExitInternal
			past.Cause = fmt.Sprintf("host %s, the job's coordinator, was lost", past.Host)
		case c.final == nil || !errors.Is(t.cause.err, c.final):
			past.Cause = fmt.Sprintf("%.*s", maxLedgerCause, t.firstLine())
			past.Planned, past.Host = t.cause.planned, t.failedHost()
		case t.ranks == nil: // it has not failed, and the next coordinator starts it
			continue
		default:
			past.Cause = fmt.Sprintf("host %s, the job's coordinator, was told to end", past.Host)
		}
		l.Attempts = append(l.Attempts, past)
	}
	state, _ := json.Marshal(l) // it is plain data
	return state
}

// save stores the ledger, and reports whether the job may go on under this coordinator.
func (c *coordinator) save() bool {
	if fleet, durable := c.Fleet.(nodeset.Durable); durable {
		state := c.ledger()
		if err := c.store(0, func(ctx context.Context) error { return fleet.Save(ctx, state) }); err != nil {
			c.abort(syscall.SIGTERM, err)
		}
		return c.final == nil
	}
	return true
}

// store waits for write, which it cancels after limit or, without one, once the job is to end.
func (c *coordinator) store(limit time.Duration, write func(context.Context) error) (err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if limit > 0 {
		defer time.AfterFunc(limit, cancel).Stop()
	}
	returned := false
	go func() {
		failure := write(ctx)
		c.post(func() { err, returned = failure, true })
	}()
	c.await(func() bool { return returned || limit == 0 && c.final != nil })
	cancel()
	c.await(func() bool { return returned })
	return err
}

// conclude stores how the job has ended. If only this node's part has, it lets the other nodes go without a result,
// so that they choose a new coordinator. It returns the result for this node.
func (c *coordinator) conclude(ctx context.Context, result error) error {
	fleet, durable := c.Fleet.(nodeset.Durable)
	if !durable {
		return result
	}
	leaves := errors.Is(c.final, signals.ErrStopped) || errors.Is(c.final, nodeset.ErrUnfit) ||
		ctx.Err() != nil && errors.Is(c.final, context.Cause(ctx))
	deposed := fleet.Deposed()
	if deposed == nil && errors.Is(c.final, nodeset.ErrOwnAgentLost) {
		deposed = fmt.Errorf("%w, as its agent was lost", nodeset.ErrDeposed)
	}
	if job.ExitCode(c.attempt.result()) == 0 || !leaves && (deposed == nil || c.hurried) {
		if c.store(partingTimeout, func(ctx context.Context) error { return fleet.End(ctx, result) }) != nil {
			c.Log.Warn().Msg("the job's end could not be stored, so a node that has been cut off may carry on with it")
		}
		return result
	}
	state := c.ledger()
	// Without this, the next coordinator takes this one for lost.
	_ = c.store(hurriedTimeout, func(ctx context.Context) error { return fleet.Save(ctx, state) })
	for _, n := range c.nodes {
		c.drop(n)
	}
	if leaves {
		return result
	}
	return deposed
}
