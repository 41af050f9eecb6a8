package chaos

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/process"
)

func runScenario(t *testing.T, s scenario, gorun string, nodes []string) {
	j := startJob(t, s, gorun, nodes)
	j.awaitSteady()
	for _, j.step = range s.steps {
		j.suffer()
	}
	if j.step.outcomeIn(s) != ends {
		j.must(os.WriteFile(filepath.Join(j.dir, finishFile), nil, 0o600))
		j.awaitEnd(true)
	}
	j.await("the end of all processes (an orphan)", func() bool { return len(j.processes("")) == 0 })
	j.checkOutput()
}

// suffer injects the present fault, and checks what follows.
func (j *job) suffer() {
	st, ranks := j.step, j.newest()
	outcome, v := st.outcomeIn(j.scenario), j.choose(ranks)
	j.t.Logf("fault %d: %s: host %s, rank %d of attempt %s", st.number, st.name, v.Host, v.Rank, v.Attempt)
	var causes []cause
	if st.afterCrash > 0 {
		j.t.Logf("  %v after rank 0 is killed", st.afterCrash)
		signalEach(syscall.SIGKILL, ranks[0].PID)
		causes = append(causes, cause{ranks[0].Host, 0})
		time.Sleep(st.afterCrash)
	}
	mend := func() {}
	if undo := st.inject(j, v); undo != nil {
		mend = sync.OnceFunc(undo)
	}
	defer mend()

	switch outcome {
	case goesOn:
		time.Sleep(st.length)
		mend()
	case blamesRank:
		causes = append(causes, cause{v.Host, v.Rank})
		j.awaitGone(v.PID)
	case blamesNode:
		causes = append(causes, cause{v.Host, anyOfItsRanks})
		if st.target != anyRank {
			j.replace(v, mend)
		}
		j.awaitGone(v.PID)
	case ends:
		j.lost = append(j.lost, loss{})
		for _, r := range ranks {
			j.awaitGone(r.PID)
		}
		mend()
		j.awaitEnd(false)
		if st.target == anyRank &&
			!regexp.MustCompile(`host `+v.Host+`: .*no space left`).MatchString(j.read("err.*")) {
			j.t.Fatalf("wrong blame: host %s is not named", v.Host)
		}
		return
	}
	j.awaitSteady()
	j.checkBlame(causes)
}

// choose picks the present fault's victim.
func (j *job) choose(ranks []record) victim {
	host := ranks[0].Host
	switch target := j.step.target; {
	case target == coordinator && j.onLogin:
		return victim{gorun: j.coordinator()}
	case target == coordinator:
		ranks = slices.DeleteFunc(slices.Clone(ranks), func(r record) bool { return r.Host != host })
	case target == worker:
		ranks = slices.DeleteFunc(slices.Clone(ranks), func(r record) bool { return r.Host == host })
	}
	parent := func(pid int) int {
		info, found := process.Inspect(pid)
		if !found || info.Parent <= 1 {
			j.t.Fatalf("process %d has ended or lost its parent, though nothing has happened to it", pid)
		}
		return info.Parent
	}
	v := victim{record: ranks[j.step.victim%len(ranks)]}
	v.agent = parent(v.PID)
	v.keeper = parent(v.agent)
	v.gorun = parent(v.keeper)
	if j.step.target == coordinator && !j.way.meets() { // srun starts another gorun beside it
		v.gorun = j.coordinator()
	}
	return v
}

// replace sees a lost node out of the job. Where the job can do without the node, the fault lasts until it does.
func (j *job) replace(v victim, mend func()) {
	j.lost = append(j.lost, loss{v.Host, time.Now()})
	j.awaitGone(v.agent)
	if j.spare {
		j.awaitSteady()
		j.spare = j.way.meets() // the node comes back as the next spare
	}
	mend()
	if rejoins := j.way == throughEtcd && lives(v.gorun); j.way.meets() && !rejoins {
		j.awaitGone(v.gorun)
		j.goruns = slices.DeleteFunc(j.goruns, func(g *started) bool { return g.host == v.Host })
		j.start(v.Host)
	}
}

// cause is whom an attempt's end must be put down to.
type cause struct {
	host string
	rank int
}

const anyOfItsRanks = -1

// checkBlame compares the attempts that have failed since the last call with the causes. A fault that comes while
// the job restarts need not cost an attempt of its own.
func (j *job) checkBlame(causes []cause) {
	first := j.newest()[0]
	id, _, _ := strings.Cut(first.Attempt, ".")
	var status agentapi.Status
	j.must(json.Unmarshal([]byte(j.run("on", first.Host, j.gorun, "status", "--json", id)), &status))
	failed := slices.DeleteFunc(status.Earlier, func(a agentapi.PastAttempt) bool {
		return a.Attempt < j.judged || j.elastic && a.Cause == "a node joined the job"
	})
	j.judged = status.Job.Attempt
	if len(failed) > len(causes) || len(failed) < min(len(causes), 1) {
		j.t.Fatalf("wrong blame: %d faults have failed these attempts: %+v", len(causes), failed)
	}
	for _, attempt := range failed {
		if !slices.ContainsFunc(causes, func(c cause) bool {
			named := c.rank == anyOfItsRanks || j.step.name == "stop a rank" ||
				strings.HasPrefix(attempt.Cause, fmt.Sprintf("rank %d ", c.rank))
			return named && attempt.FailedHost == c.host
		}) {
			j.t.Fatalf("wrong blame: want one of %+v, and got %+v", causes, attempt)
		}
	}
}

// loss is a node that may have taken the end of its ranks' output along. Without a host it is every node.
type loss struct {
	host string
	at   time.Time
}

// checkOutput wants each rank's lines in order, once each, and all of them unless its node was lost.
func (j *job) checkOutput() {
	printed, tag := map[string]int{}, regexp.MustCompile(`^\[default\d+]:`)
	for line := range strings.Lines(j.read("out.*")) {
		var attempt, rest string
		var rank, step int
		_, err := fmt.Sscanln(tag.ReplaceAllString(line, ""), &attempt, &rank, &step, &rest)
		who := fmt.Sprint(attempt, " ", rank)
		if printed[who]++; err != nil || step != printed[who] || rest != padding {
			j.t.Fatalf("lost or doubled output: %.60q stands in the place of line %d", line, printed[who])
		}
	}
	records := j.records()
	for _, r := range records {
		excused := slices.ContainsFunc(j.lost, func(l loss) bool {
			superseded := func(later record) bool { // a new attempt had begun, so this one's output was all in
				return later.Attempt != r.Attempt && later.Started.After(r.Started) && later.Started.Before(l.at)
			}
			return l.host == "" && r.Attempt == records[len(records)-1].Attempt ||
				l.host == r.Host && r.Started.Before(l.at.Add(*nodeTimeout)) &&
					!slices.ContainsFunc(records, superseded)
		})
		if got := printed[fmt.Sprint(r.Attempt, " ", r.Rank)]; got < r.steps && !excused {
			j.t.Fatalf("lost output: %d of the %d lines of %+v have come", got, r.steps, r)
		}
	}
}
