package coordinator

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/job"
)

func TestAListedCodeAllowsNoRestart(t *testing.T) {
	r := newRig(exits(3, 4, 0))
	r.spec.Failure.MaxRestarts, r.spec.Failure.NoRestartOn = 5, []int{4}
	result, summary := r.run(t, 4, job.RankFailed)
	wantText(t, summary, "exit code 4 allows no restart")
	if result.Restarts != 1 {
		t.Errorf("got %d restarts", result.Restarts)
	}
}

func TestBackoffDoublesUpToItsLimitUntilAnAttemptLasts(t *testing.T) {
	b := backoff{limit: 5 * time.Second}
	var waits []time.Duration
	for _, ran := range []time.Duration{0, 59, 1, 1, 1, 1, 1, 60, 1, 1, 1} {
		waits = append(waits, b.next(ran*time.Second))
	}
	if got := fmt.Sprint(waits); got != "[0s 0s 1s 2s 4s 5s 5s 0s 0s 0s 1s]" {
		t.Errorf("got %s", got)
	}
}

func TestTheReportAccountsForEachAttempt(t *testing.T) {
	r := newRig(exits(0, 0, 0, 0), exits(3, 3, 3, 0))
	r.spec.Failure.MaxRestarts, r.spec.Failure.Backoff = 3, 200*time.Millisecond
	result, _ := r.run(t, 0, job.RankSucceeded, job.RankSucceeded)
	total := 0.0
	for i, a := range result.Earlier {
		if a.Attempt != i || a.FailedHost != "b" || a.LostSeconds <= 0 || a.RanSeconds <= 0 {
			t.Errorf("got %+v", a)
		}
		total += a.LostSeconds
	}
	if result.Attempt != 3 || result.Earlier[2].LostSeconds < 0.2 || result.LostSeconds != total ||
		total > result.Seconds {
		t.Errorf("got %+v", result)
	}
}

func TestANodeAsksForARestartAndThenForTheEnd(t *testing.T) {
	r := newRig(&fakeAgent{started: func(a *fakeAgent, attempt int) {
		actions := []agentapi.Action{agentapi.ActionRestart, agentapi.ActionStop}
		a.peer.Send(nodeproto.TypeControl.Frame(actions[attempt]))
	}})
	r.spec.Failure.MaxRestarts = 3
	result, summary := r.run(t, 143, job.RankStopped)
	wantText(t, summary, "ended with gorun stop")
	if result.Restarts != 0 || len(result.Earlier) != 1 || result.Earlier[0].Cause != restartAsked {
		t.Errorf("got %+v", result)
	}
}

func TestAnUnhealthyNodeIsLeftOutWithoutARestart(t *testing.T) {
	sick := &fakeAgent{sick: 1}
	r := newRig(exits(0), sick, exits(0))
	r.spec.Programs[0].Ranks, r.fewest = 0, 2
	result, _ := r.run(t, 0, job.RankSucceeded, job.RankSucceeded)
	if result.Attempt != 0 || result.Ranks[1].Host != "c" || !slices.Equal(result.UnhealthyHosts, []string{"b"}) {
		t.Errorf("got %+v", result)
	}
	wantText(t, sick.finish.Message, "the health check on host b exited with status 1\n  | no GPU")
}

func TestANeededNodeIsCheckedAgainAtARestart(t *testing.T) {
	sick := exits(0, 0)
	sick.sick = 1
	r := newRig(exits(0, 0), sick)
	r.spec.Failure.MaxRestarts = 1
	result, _ := r.run(t, 0, job.RankSucceeded, job.RankSucceeded)
	if first := result.Earlier[0]; result.Restarts != 1 || first.FailedHost != "b" || len(first.Ranks) != 0 {
		t.Errorf("got %+v", result)
	}
}

func TestSummariesOfAThousandNodesStayShort(t *testing.T) {
	failed := &attempt{cause: &cause{err: fmt.Errorf("a node was lost")}}
	var nodes []*node
	for i := range 1000 {
		reply := &nodeproto.Surveyed{Unhealthy: &nodeproto.Unhealthy{How: "failed", LastLines: []string{fmt.Sprint(i)}}}
		nodes = append(nodes, &node{Node: &nodeset.Node{}, name: fmt.Sprint("n", i), surveyed: reply})
		stopped := &nodeproto.Exited{Stopped: true}
		stopped.Exit.PID = 1
		failed.ranks = append(failed.ranks, rank{node: nodes[i], lost: true}, rank{node: nodes[i], exit: stopped})
	}
	for _, err := range []error{describeUnhealthy(nodes), failed.result()} {
		if text := err.Error(); strings.Count(text, "\n") > 5 || len(text) > 600 {
			t.Errorf("too long:\n%s", text)
		}
	}
}
