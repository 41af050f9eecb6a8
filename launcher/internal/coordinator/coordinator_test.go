package coordinator

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// exits returns an agent whose rank exits at once, with a code for each attempt.
func exits(codes ...int) *fakeAgent {
	return &fakeAgent{started: func(a *fakeAgent, attempt int) { a.exit(exited(codes[attempt]), false) }}
}

func wantText(t *testing.T, summary string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(summary, part) {
			t.Errorf("%q is not in the summary:\n%s", part, summary)
		}
	}
}

func TestTheFirstFailureStopsTheOthersAndIsTheResult(t *testing.T) {
	idle := &fakeAgent{}
	result, summary := newRig(idle, exits(3)).run(t, 3, job.RankStopped, job.RankFailed)
	wantText(t, summary, "rank 1 (host b, pid 101) exited with status 3", "stopped by gorun: rank 0")
	if *result.FailedRank != 1 || !slices.Equal(idle.stops, []syscall.Signal{syscall.SIGTERM}) ||
		idle.finish.Code != 3 {
		t.Errorf("rank %d failed, and the other node was told %v and %v", *result.FailedRank, idle.stops, idle.finish)
	}
}

func TestARankIsKilledWhenItsGraceEnds(t *testing.T) {
	r := newRig(&fakeAgent{deaf: true}, exits(3))
	r.spec.Failure.Grace = 200 * time.Millisecond
	result, summary := r.run(t, 3, job.RankKilled, job.RankFailed)
	wantText(t, summary, "killed by gorun when the grace period (--grace) ended: rank 0")
	if result.Seconds < 0.2 {
		t.Errorf("it was killed after %v s", result.Seconds)
	}
}

func TestAJobRestartsUntilItSucceeds(t *testing.T) {
	r := newRig(exits(3, 4, 0))
	r.spec.Failure.MaxRestarts = 5
	result, _ := r.run(t, 0, job.RankSucceeded)
	if result.Restarts != 2 || len(result.Earlier) != 2 || *result.Earlier[1].Ranks[0].ExitCode != 4 {
		t.Errorf("got %+v", result)
	}
}

func TestRestartsRunOut(t *testing.T) {
	r := newRig(exits(3, 4, 0))
	r.spec.Failure.MaxRestarts = 1
	_, summary := r.run(t, 4, job.RankFailed)
	wantText(t, summary, "no restart is left (--max-restarts 1)")
}

func TestANodeThatJoinsSpendsNoRestart(t *testing.T) {
	r := newRig(&fakeAgent{})
	r.agents[0].started = func(a *fakeAgent, attempt int) {
		if attempt == 0 {
			r.changes <- nodeset.Change{}
		} else {
			a.exit(exited(0), false)
		}
	}
	if result, _ := r.run(t, 0, job.RankSucceeded); result.Restarts != 0 || len(result.Earlier) != 1 {
		t.Errorf("got %+v", result)
	}
}

func TestATimeOutAllowsNoRestart(t *testing.T) {
	r := newRig(&fakeAgent{})
	r.spec.Failure.Timeout, r.spec.Failure.MaxRestarts = time.Second, 3
	result, summary := r.run(t, job.ExitTimeout, job.RankStopped)
	wantText(t, summary, "timed out after 1s")
	if result.Restarts != 0 || result.FailedRank != nil {
		t.Errorf("got %+v", result)
	}
}

func TestTheTimeLimitStandsStillWhileTheJobIsSuspended(t *testing.T) {
	r := newRig(&fakeAgent{})
	r.spec.Failure.Timeout = time.Second
	r.agents[0].started = func(*fakeAgent, int) {
		go func() {
			_ = r.signals.Send(syscall.SIGTSTP)
			time.Sleep(time.Second / 2)
			_ = r.signals.Send(syscall.SIGCONT)
		}()
	}
	if result, _ := r.run(t, job.ExitTimeout, job.RankStopped); result.Seconds < 1.45 {
		t.Errorf("it timed out after %v s", result.Seconds)
	}
}

func TestALostNodeFailsTheJob(t *testing.T) {
	for reason, lose := range map[string]func(*fakeAgent){
		"the connection has closed": func(a *fakeAgent) { a.peer.Close() },
		"its agent died":            func(a *fakeAgent) { a.peer.Send(nodeproto.TypeLost.Frame("its agent died")) },
		"it reported on rank 0, which it does not run": func(a *fakeAgent) {
			a.rank = 0
			a.exit(exited(0), false)
		},
	} {
		r := newRig(&fakeAgent{}, &fakeAgent{started: func(a *fakeAgent, _ int) { lose(a) }})
		_, summary := r.run(t, job.ExitInternal, job.RankStopped, job.RankLost)
		wantText(t, summary, "host b was lost: "+reason, "lost with their host: rank 1")
	}
}

func TestASecondInterruptEndsTheGracePeriod(t *testing.T) {
	deaf := &fakeAgent{deaf: true}
	r := newRig(deaf)
	r.spec.Failure.Grace, r.spec.Failure.MaxRestarts = time.Hour, 1
	over := t.Context().Done()
	deaf.started = func(*fakeAgent, int) {
		go func() {
			for ticks := time.Tick(100 * time.Millisecond); ; {
				select {
				case <-ticks:
					_ = r.signals.Send(syscall.SIGINT)
				case <-over:
					return
				}
			}
		}()
	}
	if r.run(t, 130, job.RankKilled); !slices.Equal(deaf.stops, []syscall.Signal{syscall.SIGINT}) {
		t.Errorf("the node was told to pass on %v", deaf.stops)
	}
}

func TestBlame(t *testing.T) {
	type end struct {
		rank   int
		status syscall.WaitStatus
	}
	const segfault = syscall.WaitStatus(syscall.SIGSEGV)
	for name, test := range map[string]struct {
		blames map[int]int
		ends   []end
		// waits says that the culprit's time has to run out.
		waits      bool
		rank, code int
	}{
		"a culprit outlives its victim": {map[int]int{0: 1}, []end{{0, exited(1)}, {1, exited(7)}}, false, 1, 7},
		"a culprit goes on running":     {map[int]int{0: 1}, []end{{0, exited(1)}}, true, 0, 1},
		"a culprit succeeds":            {map[int]int{0: 1}, []end{{1, exited(0)}, {0, exited(1)}}, false, 0, 1},
		"a cycle":                       {map[int]int{0: 1, 1: 0}, []end{{0, exited(1)}, {1, exited(2)}}, false, 1, 2},
		"a crash is reaped late":        {nil, []end{{0, exited(1)}, {2, segfault}}, false, 2, 139},
		"a victim crashes":              {map[int]int{2: 0}, []end{{0, exited(1)}, {2, segfault}}, false, 0, 1},
		"a chain": {
			map[int]int{0: 1, 1: 2}, []end{{0, exited(1)}, {1, exited(2)}, {2, exited(3)}}, false, 2, 3,
		},
	} {
		n := &node{name: "a"}
		a := &attempt{active: true, running: 3, ranks: slices.Repeat([]rank{{node: n, culprit: noRank}}, 3)}
		c := &coordinator{Config: Config{Spec: new(job.Defaults()), Log: zerolog.Nop()}, attempt: a}
		for victim, culprit := range test.blames {
			a.blame(victim, culprit)
		}
		for _, e := range test.ends {
			c.rankExited(n, nodeproto.Exited{Rank: e.rank, Exit: process.Exit{PID: 1, Status: e.status}})
		}
		if waits := a.cause == nil; waits != test.waits {
			t.Errorf("%s: the job waits for a culprit: %v", name, waits)
		} else if waits {
			c.alarms.ring()
		}
		if rank, code := a.failedRank(), job.ExitCode(a.result()); rank != test.rank || code != test.code {
			t.Errorf("%s: got rank %d and code %d, want %d and %d", name, rank, code, test.rank, test.code)
		}
	}
}

func TestASignalCutsTheLookAtAHungJobShort(t *testing.T) {
	r := newRig(&fakeAgent{}) // which never says what its rank is doing
	r.spec.Failure.Timeout, r.spec.Failure.Inspect = 500*time.Millisecond, "on"
	r.agents[0].started = func(*fakeAgent, int) {
		time.AfterFunc(time.Second, func() { _ = r.signals.Send(syscall.SIGINT) })
	}
	r.run(t, job.ExitTimeout, job.RankStopped)
	if stops := r.agents[0].stops; !slices.Equal(stops, []syscall.Signal{syscall.SIGINT}) {
		t.Errorf("the rank got %v", stops)
	}
}
