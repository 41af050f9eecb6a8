package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// outcome is what one rank says of a check.
type outcome struct {
	Failure string
	// Weight says how well the failure explains the other ranks'.
	Weight int
	Hung   bool
	Joins  int
}

const (
	weightCalledOff = iota + 1
	weightFallout
	weightHang
	weightOwn
)

// perform runs one check. Aborting alarm, a communicator of the control world, calls it off on every rank.
func (s *suite) perform(ctx context.Context, c check, alarm uint64) (Result, error) {
	if s.stopped != "" {
		return Result{Check: c.name, Status: Skipped, Note: s.stopped}, nil
	}
	start := time.Now()
	r := &run{suite: s, name: c.name}
	var mine outcome
	failure := r.guard(ctx, alarm, c.run)
	if _, isSkip := errors.AsType[skip](failure); failure != nil && !isSkip {
		mine = r.weigh(failure)
		s.control.Abort(alarm, s.rank, "the check has failed")
	}
	mine.Joins = int(s.joins.Load())
	agreed, err := s.agree(ctx, c.name, mine)
	took := time.Since(start).Round(time.Millisecond).Seconds()
	switch {
	case err != nil:
		return Result{}, err
	case agreed.Hung:
		s.stopped = "after a hang"
	case agreed.Failure != "":
		err = s.startAfresh(ctx, agreed.Joins)
	case failure != nil:
		return Result{Check: c.name, Status: Skipped, Note: failure.Error()}, nil
	default:
		return Result{c.name, Passed, r.cases, took, r.note}, nil
	}
	return Result{c.name, Failed, 0, took, agreed.Failure}, err
}

var (
	errHang      = errors.New("hang")
	errCalledOff = errors.New("the check has failed on another rank")
	errStuck     = errors.New("stuck in a call that cannot be cancelled")
)

// guard runs body until it returns, stops making progress or is called off. A
// body that is stuck in the backend is left behind.
func (r *run) guard(ctx context.Context, alarm uint64, body func(*run) error) error {
	var cancel context.CancelCauseFunc
	r.ctx, cancel = context.WithCancelCause(ctx)
	defer cancel(nil)
	r.watchdog = time.AfterFunc(r.timeout, func() { cancel(fmt.Errorf("%w: no progress for %v", errHang, r.timeout)) })
	defer r.watchdog.Stop()
	var watch atomic.Pointer[backend.Watch]
	heed := func() {
		if w := watch.Load(); w != nil && (*w).Aborted() != nil {
			cancel(errCalledOff)
		}
	}
	watch.Store(new(r.control.Watch(alarm, heed)))
	defer (*watch.Load()).Stop()
	heed()

	finished := make(chan error, 1)
	go func() { finished <- body(r) }()
	select {
	case err := <-finished:
		return err
	case <-r.ctx.Done():
	}
	select {
	case err := <-finished:
		return err
	case <-time.After(unwindTime):
		return fmt.Errorf("%w: rank %d is %w", context.Cause(r.ctx), r.rank, errStuck)
	}
}

func (r *run) weigh(failure error) outcome {
	o := outcome{Failure: failure.Error(), Weight: weightOwn, Hung: errors.Is(failure, errStuck)}
	culprit, named := ccl.Culprit(failure)
	switch cause := context.Cause(r.ctx); {
	case errors.Is(cause, errHang):
		o.Weight, o.Hung = weightHang, true
	case errors.Is(cause, errCalledOff):
		o.Weight = weightCalledOff
	case named && culprit != r.rank:
		o.Weight = weightFallout
	}
	return o
}

// agree returns the failure that best explains the others.
func (s *suite) agree(ctx context.Context, name string, mine outcome) (outcome, error) {
	var agreed outcome
	data, _ := json.Marshal(mine) // strings and booleans always encode
	all, err := s.control.Exchange(ctx, "outcome/"+name, nil, data)
	for _, data := range all {
		var theirs outcome
		err = errors.Join(err, json.Unmarshal(data, &theirs))
		if theirs.Weight > agreed.Weight {
			agreed.Failure, agreed.Weight = theirs.Failure, theirs.Weight
		}
		agreed.Hung, agreed.Joins = agreed.Hung || theirs.Hung, max(agreed.Joins, theirs.Joins)
	}
	return agreed, err
}
