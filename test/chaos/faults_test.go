package chaos

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
)

// outcome is what a fault must lead to.
type outcome int

const (
	// goesOn is the same attempt, with all its output.
	goesOn outcome = iota
	// blamesRank and blamesNode are a restart, for which the victim or its node is named.
	blamesRank
	blamesNode
	// ends is the failure of every gorun.
	ends
)

// target says which ranks can be a fault's victim.
type target int

const (
	anyRank target = iota
	// worker is a rank that is not on the coordinator's node. The fault hits its node.
	worker
	// coordinator is that process, or its node.
	coordinator
)

type fault struct {
	name string
	target
	outcome
	// needs, if set, picks the scenarios in which it can happen.
	needs func(scenario) bool
	// inject returns what mends the fault, if anything does.
	inject func(*job, victim) (mend func())
}

func (f *fault) outcomeIn(s scenario) outcome {
	if s.way == throughEtcd && f.target == coordinator && f.outcome == ends {
		return blamesNode
	}
	return f.outcome
}

// victim is a rank with the processes above it. For the coordinator as a target, it may have gorun alone.
type victim struct {
	record
	agent, keeper, gorun int
}

func rank(v victim) int   { return v.PID }
func agent(v victim) int  { return v.agent }
func keeper(v victim) int { return v.keeper }
func gorun(v victim) int  { return v.gorun }

var faults = []*fault{
	{name: "stop a rank briefly", inject: stop(rank)},
	{name: "stop an agent briefly", target: worker, inject: stop(agent)},
	{name: "stop a gorun briefly", target: worker, inject: stop(gorun)},
	{name: "stop the coordinator briefly", target: coordinator, inject: stop(gorun)},
	{name: "cut a cable briefly", target: worker, inject: cut},
	{name: "cut the coordinator's cable briefly", target: coordinator, needs: inLane, inject: cut},
	{name: "break a link", target: worker, inject: breakLink},
	{name: "suspend the job", target: coordinator, needs: holdsNoLease, inject: suspend},

	{name: "kill a rank", outcome: blamesRank, inject: kill(rank)},
	{name: "stop a rank", outcome: blamesRank, needs: func(s scenario) bool { return s.collective },
		inject: stop(rank)},
	{name: "fill a rank's disk", outcome: blamesNode, inject: fill(scratchDisk)},

	{name: "kill an agent", target: worker, outcome: blamesNode, inject: kill(agent)},
	{name: "kill a gorun", target: worker, outcome: blamesNode, inject: kill(gorun)},
	{name: "kill a gorun and its agent", target: worker, outcome: blamesNode, inject: kill(gorun, agent)},
	{name: "kill a gorun and its keeper", target: worker, outcome: blamesNode, inject: kill(gorun, keeper)},
	{name: "kill a keeper and its agent", target: worker, outcome: blamesNode, inject: kill(keeper, agent)},
	{name: "kill all on a node", target: worker, outcome: blamesNode, inject: killAll},
	{name: "stop an agent", target: worker, outcome: blamesNode, inject: stop(agent)},
	{name: "stop a gorun", target: worker, outcome: blamesNode, inject: stop(gorun)},
	{name: "stop a gorun and its agent", target: worker, outcome: blamesNode, inject: stop(gorun, agent)},
	{name: "cut a cable", target: worker, outcome: blamesNode, inject: cut},

	{name: "fill the logs' disk", outcome: ends, inject: fill(logDisk)},
	{name: "kill the coordinator", target: coordinator, outcome: ends, inject: kill(gorun)},
	{name: "kill all on the coordinator's node", target: coordinator, outcome: ends, needs: inLane, inject: killAll},
	{name: "stop the coordinator", target: coordinator, outcome: ends, inject: stopCoordinator},
}

func inLane(s scenario) bool { return !s.onLogin }

func holdsNoLease(s scenario) bool { return s.way != throughEtcd }

func pidsOf(v victim, roles []func(victim) int) (pids []int) {
	for _, role := range roles {
		pids = append(pids, role(v))
	}
	return pids
}

// killAtOnce lets none of the processes see another's end.
func killAtOnce(pids []int) {
	signalEach(syscall.SIGSTOP, pids...)
	signalEach(syscall.SIGKILL, pids...)
}

func kill(roles ...func(victim) int) func(*job, victim) func() {
	return func(j *job, v victim) func() {
		killAtOnce(pidsOf(v, roles))
		j.awaitGone(roles[0](v))
		return nil
	}
}

// killAll is a node's loss of power, apart from the resets that its kernel still sends.
func killAll(j *job, v victim) func() {
	for left := j.processes(v.Host); len(left) > 0; left = j.processes(v.Host) {
		killAtOnce(left)
	}
	return nil
}

func stop(roles ...func(victim) int) func(*job, victim) func() {
	return func(_ *job, v victim) func() {
		pids := pidsOf(v, roles)
		signalEach(syscall.SIGSTOP, pids...)
		return func() { signalEach(syscall.SIGCONT, pids...) }
	}
}

// stopCoordinator ends by killing one that has no agent of its own, since that would start the job again.
func stopCoordinator(j *job, v victim) func() {
	mend := stop(gorun)(j, v)
	if j.onLogin || j.way == underSlurm {
		return func() { signalEach(syscall.SIGKILL, v.gorun) }
	}
	return mend
}

// suspend is Ctrl-Z, for longer than a node may be silent.
func suspend(j *job, v victim) func() {
	signalEach(syscall.SIGTSTP, v.gorun)
	j.await("gorun's suspension", func() bool {
		info, _ := process.Inspect(v.gorun)
		return info.Stopped
	})
	time.Sleep(*nodeTimeout)
	return func() { signalEach(syscall.SIGCONT, v.gorun) }
}

func cut(j *job, v victim) func() {
	j.run("cable", v.Host, "cut")
	return func() { j.run("cable", v.Host, "mend") }
}

// breakLink kills the node's login, or has its kernel reset its gorun's connections.
func breakLink(j *job, v victim) func() {
	if j.way == overSSH {
		signalEach(syscall.SIGKILL, slices.DeleteFunc(j.processes(""), func(pid int) bool {
			words := procList(pid, "cmdline")
			return !strings.HasSuffix(words[0], "/ssh") || !slices.Contains(words, v.Host)
		})...)
		return nil
	}
	for line := range strings.Lines(j.run("on", v.Host, "ss", "--no-header", "-tnp", "state", "established")) {
		if strings.Contains(line, "pid="+strconv.Itoa(v.gorun)+",") {
			j.run("on", v.Host, "ss", "--kill", "-t", "src", strings.Fields(line)[2])
		}
	}
	return nil
}

func fill(disk string) func(*job, victim) func() {
	return func(j *job, v victim) func() {
		filler, err := fillDisk(filepath.Join(holder(v.Host), "root", j.dir, disk))
		j.must(err)
		return func() { j.must(os.Remove(filler)) }
	}
}
