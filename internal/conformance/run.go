// Package conformance checks a backend against its contract, from inside the
// ranks of a job. gorun plugin check and package backendtest both run it.
package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/member"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	// DefaultTimeout is long enough for a vendor library's first connection.
	DefaultTimeout = time.Minute
	// unwindTime is how long a cancelled check has to return.
	unwindTime = 15 * time.Second
)

// Verdict is the outcome of a check.
type Verdict string

// The verdicts.
const (
	Passed  Verdict = "ok"
	Failed  Verdict = "FAIL"
	Skipped Verdict = "skip"
)

// Result is one row of the table. It is the same on every rank, but for Time.
type Result struct {
	Check   string
	Verdict Verdict
	Cases   int
	Time    time.Duration
	// Note holds the cause of a failure or a skip, or a remark.
	Note string
}

// skip is the error of a check that does not apply. Every rank returns it alike.
type skip string

func (s skip) Error() string { return string(s) }

type check struct {
	name string
	run  func(*run) error
}

// suite is one rank's state between checks.
type suite struct {
	getenv  func(string) string
	timeout time.Duration
	// referee is a world without the backend, through which ranks talk whatever that does.
	referee    *member.Member
	rank, size int

	// world is nil after a failure, until a check needs it again.
	world *ccl.Comm
	setup ccl.Setup
}

// run is one check in progress.
type run struct {
	*suite
	ctx      context.Context
	name     string
	cases    int
	meetings int
	note     string
	watchdog *time.Timer
}

// outcome is what one rank says of a check.
type outcome struct {
	Failure string
	// Fallout says that the failure only follows from another rank's.
	Fallout bool
	Hung    bool
}

// Run runs every check on the backend that getenv names, and reports each.
// Every rank calls it. timeout bounds one case. The error is not the backend's,
// but says that the ranks have lost each other.
func Run(ctx context.Context, getenv func(string) string, timeout time.Duration, report func(Result)) error {
	place, err := env.Read(getenv)
	if err != nil {
		return err
	}
	referee, err := member.Join(ctx, place)
	if err != nil {
		return err
	}
	defer referee.Close()
	s := &suite{getenv: getenv, timeout: timeout, referee: referee, rank: place.Rank, size: place.Size}
	var stopped string
	for i, c := range checks() {
		if stopped != "" {
			report(Result{Check: c.name, Verdict: Skipped, Note: stopped})
			continue
		}
		result, hung, err := s.perform(ctx, c)
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		report(result)
		if hung {
			stopped = "after a hang"
		} else if i == 0 && result.Verdict == Failed {
			stopped = "the backend does not open"
		}
	}
	return nil
}

func (s *suite) perform(ctx context.Context, c check) (result Result, hung bool, err error) {
	start := time.Now()
	r := &run{suite: s, name: c.name}
	mine := outcome{}
	failure := r.guard(ctx, c.run)
	if _, skipped := errors.AsType[skip](failure); failure != nil && !skipped {
		mine = s.blame(failure, errors.Is(context.Cause(r.ctx), errHang))
	}
	verdict, err := s.agree(ctx, c.name, mine)
	result = Result{Check: c.name, Verdict: Passed, Time: time.Since(start)}
	switch {
	case err != nil:
		return result, false, err
	case verdict.Failure != "":
		result.Verdict, result.Note = Failed, verdict.Failure
		if !verdict.Hung {
			_ = s.closeWorld() // it has failed already
		}
	case failure != nil:
		result.Verdict, result.Note = Skipped, failure.Error()
	default:
		result.Cases, result.Note = r.cases, r.note
	}
	return result, verdict.Hung, nil
}

var errHang = errors.New("hang")

// guard runs body until it returns or stops making progress. A body that is
// stuck in the backend is left behind.
func (r *run) guard(ctx context.Context, body func(*run) error) error {
	var cancel context.CancelCauseFunc
	r.ctx, cancel = context.WithCancelCause(ctx)
	defer cancel(nil)
	r.watchdog = time.AfterFunc(r.timeout, func() { cancel(fmt.Errorf("%w: no progress for %v", errHang, r.timeout)) })
	defer r.watchdog.Stop()
	finished := make(chan error, 1)
	go func() {
		err := body(r)
		if _, skipped := errors.AsType[skip](err); err != nil && !skipped && r.world != nil {
			r.world.Abort(err) // the others may be waiting for this rank
		}
		finished <- err
	}()
	select {
	case err := <-finished:
		return err
	case <-r.ctx.Done():
	}
	select {
	case err := <-finished:
		return err
	case <-time.After(unwindTime):
		return fmt.Errorf("%w, in a call that cannot be cancelled", context.Cause(r.ctx))
	}
}

func (s *suite) blame(failure error, hung bool) outcome {
	culprit, named := ccl.Culprit(failure)
	return outcome{Failure: failure.Error(), Fallout: named && culprit != s.rank, Hung: hung}
}

// agree returns the failure that best explains the others.
func (s *suite) agree(ctx context.Context, name string, mine outcome) (outcome, error) {
	var verdict outcome
	data, _ := json.Marshal(mine) // strings and booleans always encode
	all, err := s.referee.Exchange(ctx, "verdict/"+name, nil, data)
	for _, data := range all {
		var theirs outcome
		err = errors.Join(err, json.Unmarshal(data, &theirs))
		if theirs.Failure != "" && (verdict.Failure == "" || verdict.Fallout && !theirs.Fallout) {
			verdict.Failure, verdict.Fallout = theirs.Failure, theirs.Fallout
		}
		verdict.Hung = verdict.Hung || theirs.Hung
	}
	return verdict, err
}

// each runs n cases.
func (r *run) each(n int, body func(i int) error) error {
	for i := range n {
		if err := body(i); err != nil {
			return err
		}
		r.cases++
		r.watchdog.Reset(r.timeout)
	}
	return nil
}

// meet returns once every rank has come as far, with what each passed. It gives
// up if the world fails, since a rank that has failed will not come.
func (r *run) meet(ctx context.Context, members []int, data []byte) ([][]byte, error) {
	r.meetings++
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if world := r.world; world != nil {
		go func() {
			for ctx.Err() == nil && world.Err() == nil {
				time.Sleep(10 * time.Millisecond)
			}
			cancel(world.Err())
		}()
	}
	return r.referee.Exchange(ctx, fmt.Sprint("meeting/", r.name, "/", r.meetings), members, data)
}

// inWorld opens the backend for body, unless it is open.
func inWorld(body func(*run) error) func(*run) error {
	return func(r *run) (err error) {
		if r.world == nil {
			if r.world, err = ccl.Init(r.ctx, ccl.WithEnv(r.getenv)); err != nil {
				return err
			}
			r.setup = r.world.Setup()
			r.watchdog.Reset(r.timeout)
		}
		return body(r)
	}
}

// withPeers is inWorld for a check that one rank cannot make.
func withPeers(body func(*run) error) func(*run) error {
	return func(r *run) error {
		if r.size == 1 {
			return skip("needs 2 ranks")
		}
		return inWorld(body)(r)
	}
}

func (s *suite) closeWorld() error {
	world := s.world
	if s.world = nil; world == nil {
		return nil
	}
	return world.Close()
}

// checks lists the table's rows. The first opens the backend, and the last closes it.
func checks() []check {
	list := []check{{"open", inWorld(checkOpen)}, {"copy", inWorld(checkCopy)}}
	for kind := backend.AllReduce; kind <= backend.Batch; kind++ {
		list = append(list, check{kind.String(), inWorld(func(r *run) error { return checkKind(r, kind) })})
	}
	return append(list, []check{
		{"odd sizes", inWorld(func(r *run) error { return checkSizes(r, false) })},
		{"in place", inWorld(func(r *run) error { return checkSizes(r, true) })},
		{"large", inWorld(checkLarge)},
		{"host memory", inWorld(checkHostMemory)},
		{"stream order", withPeers(checkStreamOrder)},
		{"stream wait", withPeers(checkStreamWait)},
		{"programs", inWorld(checkPrograms)},
		{"signal, await", checkSignals},
		{"export, import", checkExport},
		{"abort", withPeers(checkAbort)},
		{"clean exit", inWorld(checkExit)},
	}...)
}
