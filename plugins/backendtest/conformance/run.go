// Package conformance checks a backend against its contract, from inside the
// ranks of a job. It is what gorun plugin check and package backendtest share;
// a backend's author uses one of those.
package conformance

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	// DefaultTimeout is long enough for a vendor library's first connection.
	DefaultTimeout = time.Minute
	// unwindTime is how long a cancelled check has to return.
	unwindTime = 15 * time.Second
)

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
	// control is a world without the backend, through which ranks talk whatever that does.
	control    *rankconn.Member
	rank, size int

	// world is nil after a failure, until a check needs it again.
	world *ccl.Comm
	setup ccl.Setup
	// joins counts the worlds that this rank has entered, which must match the others'.
	joins atomic.Int32
	// stopped says why the remaining checks are skipped.
	stopped string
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

// Options says what to run. Every rank must be given the same.
type Options struct {
	// Timeout bounds one case.
	Timeout time.Duration
	// Only, if not nil, chooses checks by name. The backend is opened in any case.
	Only *regexp.Regexp
	// Report is called on rank 0 as each check ends.
	Report func(Result)
}

// Run runs every check on the backend that getenv names.
// Every rank calls it. The error is not the backend's, but says that the ranks have lost each other.
func Run(ctx context.Context, getenv func(string) string, options Options) error {
	place, err := env.Read(getenv)
	if err != nil {
		return err
	}
	control, err := rankconn.Join(ctx, place)
	if err != nil {
		return err
	}
	defer control.Close()
	s := &suite{getenv: getenv, timeout: options.Timeout, control: control, rank: place.Rank, size: place.Size}
	for i, c := range checks() {
		if i > 0 && options.Only != nil && !options.Only.MatchString(c.name) {
			continue
		}
		result, err := s.perform(ctx, c, agentapi.WorldComm+1+uint64(i))
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		if s.rank == 0 {
			options.Report(result)
		}
		if i == 0 && result.Status == Failed {
			s.stopped = cmp.Or(s.stopped, "the backend does not open")
		}
	}
	return nil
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

// meet returns once every member has come as far, with what each passed. Nil is all ranks.
func (r *run) meet(ctx context.Context, members []int, data []byte) ([][]byte, error) {
	r.meetings++
	return r.control.Exchange(ctx, fmt.Sprint("meeting/", r.name, "/", r.meetings), members, data)
}

// inWorld opens the backend for body, unless it is open.
func inWorld(body func(*run) error) func(*run) error {
	return func(r *run) (err error) {
		if r.world == nil {
			if err := r.countJoin(); err != nil {
				return err
			}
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

// countJoin comes before each join.
func (r *run) countJoin() error {
	err := context.Cause(r.ctx)
	if err == nil {
		r.joins.Add(1)
	}
	return err
}

// startAfresh closes a failed world, and passes through those that only other ranks have entered.
func (s *suite) startAfresh(ctx context.Context, joins int) error {
	if s.world != nil {
		s.world.Abort(errCalledOff)
	}
	_ = s.closeWorld() // it has failed already
	for ; int(s.joins.Load()) < joins; s.joins.Add(1) {
		m, err := rankconn.Join(ctx, s.control.Env)
		if err == nil {
			err = m.Close()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *suite) closeWorld() error {
	world := s.world
	if world == nil {
		return nil
	}
	s.world = nil
	return world.Close()
}

// checks lists the table's rows. The first opens the backend, and the last closes it.
func checks() []check {
	list := []check{{"open", inWorld(checkOpen)}, {"copy", inWorld(checkCopy)},
		{"out of memory", inWorld(checkOutOfMemory)}}
	for kind := backend.AllReduce; kind <= backend.Batch; kind++ {
		list = append(list, check{kind.String(), inWorld(func(r *run) error { return checkKind(r, kind) })})
	}
	return append(list, []check{
		{"precision", inWorld(checkPrecision)},
		{"odd sizes", inWorld(func(r *run) error { return checkSizes(r, false) })},
		{"in place", inWorld(func(r *run) error { return checkSizes(r, true) })},
		{"large", inWorld(checkLarge)},
		{"host memory", inWorld(checkHostMemory)},
		{"message order", withPeers(checkMessageOrder)},
		{"events", withPeers(checkEvents)},
		{"stream order", withPeers(checkStreamOrder)},
		{"stream wait", withPeers(checkStreamWait)},
		{"programs", inWorld(checkPrograms)},
		{"signal, await", checkSignals},
		{"export, import", checkExport},
		{"abort", withPeers(checkAbort)},
		{"clean exit", inWorld(checkExit)},
	}...)
}

// Names lists the checks in order.
func Names() []string {
	var names []string
	for _, c := range checks() {
		names = append(names, c.name)
	}
	return names
}
