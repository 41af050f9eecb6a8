package hang

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/internal/process/stack"
	"github.com/gorun-hpc/gorun/internal/testutil"
)

var faults = []string{"sleep", "spin", "lock", "read", "stop", "skip", "order", "subgroup", "cycle", "worker"}

// misnamed says what is wrong with the stacks of a fault. call begins the name of the calls in which ranks wait.
func misnamed(groups []stack.Group, file, fault, call string) string {
	wantRanks, wantOdd := []int{1}, 1
	if fault == "cycle" {
		wantRanks, wantOdd = []int{0, 1, 2}, 0
	}
	odd, ranks, child := 0, 0, fault != "worker"
	for _, g := range groups {
		if g.Stack.Role == stack.Child {
			child = child || g.Has(1) && placeOf(g) == lineOf(file, "child")
		} else if g.Odd {
			odd, ranks = odd+1, ranks+g.Count
		} else if strings.HasPrefix(g.Collective, call) {
			ranks += g.Count
		}
	}
	if ranks == 3 && odd == wantOdd && child && slices.Equal(groups[0].Ranks, wantRanks) &&
		placeOf(groups[0]) == lineOf(file, fault) && (fault == "stop") == (groups[0].Stack.State == stack.Stopped) {
		return ""
	}
	return fmt.Sprintf("%s: want ranks %v at %s, and got\n%s", fault, wantRanks, lineOf(file, fault),
		stack.Format(groups, true))
}

// expect waits for a fault to be named, and returns the processes that hang.
func (j *running) expect(file, fault, call string) []int {
	j.t.Helper()
	pids := j.ready(3)
	var groups []stack.Group
	j.await(func() string {
		groups = j.stacks("--children")
		return misnamed(groups, file, fault, call)
	})
	j.t.Logf("%s:\n%s", fault, stack.Format(groups, false))
	return pids
}

func TestGloo(t *testing.T) {
	t.Parallel()
	program := []string{testutil.Peer(t, "torch/bin/python"), "testdata/faults.py", "gloo"}
	t.Run("in turn", func(t *testing.T) {
		j := start(t, slices.Concat(layout(t, 2), program, faults)...)
		for _, fault := range faults {
			for _, pid := range j.expect("faults.py", fault, "torch.distributed.") {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	})
	for i := 0; testutil.Long() && i < 2*len(faults); i++ {
		nodes, fault := 1+i%2, faults[i/2]
		t.Run(fmt.Sprint(fault, nodes), func(t *testing.T) {
			start(t, slices.Concat(layout(t, nodes), program, []string{fault})...).
				expect("faults.py", fault, "torch.distributed.")
		})
	}
}

func TestMPI(t *testing.T) {
	t.Parallel()
	if exec.Command("pkg-config", "--exists", "pmix").Run() != nil {
		testutil.Missing(t, "libpmix-dev")
	}
	testutil.Make(t, "bin/gorun-plugin-pmix")
	for library, name := range []string{"ompi5", "mpich5"} {
		compiler, program := testutil.Peer(t, name+"/bin/mpicc"), filepath.Join(t.TempDir(), "faults")
		testutil.Command{Dir: ".", Env: []string{"OMPI_CC=gcc", "MPICH_CC=gcc"}}.Run(t, compiler, "-g", "-O0",
			"-Wl,-rpath,"+filepath.Join(compiler, "../../lib"), "-o", program, "testdata/faults.c").Want(0)
		for i := range 2 * len(faults) {
			if nodes, fault := 1+i%2, faults[i/2]; testutil.Sampled(2, library, nodes, i/2) {
				t.Run(fmt.Sprint(name, "/", fault, nodes), func(t *testing.T) {
					start(t, append(layout(t, nodes), program, fault)...).expect("faults.c", fault, "MPI_")
				})
			}
		}
	}
}

// checkEnd runs a fault that ends the job, and in which rank 1 is to blame. A time-out gives the job timeoutCode.
func checkEnd(t *testing.T, command []string, fault string, timeoutCode int) {
	code, patterns := timeoutCode, []string{
		`gorun: rank 1 \(.*\) never came to (Gloo|NCCL) allreduce.*, which timed out\n  rank [02] `,
		`rank 1 .*<== differs\n(.*\n)*? +-> misbehave at .*` + lineOf("faults.py", "timeout"),
	}
	switch fault {
	case "raise":
		code, patterns = 1, []string{`gorun: rank 1 .* exited with status 1`, `\| .*ValueError: rank 1 is at fault`}
	case "crash":
		line := strings.TrimPrefix(lineOf("faults.py", "crash"), "faults.py:")
		code, patterns = 139, []string{`stack of the crash.*\n.* in string_at\n.*faults.py", line ` + line + ` in`}
	case "sleep":
		command = slices.Insert(slices.Clone(command), 0, "--collective-timeout", "20")
		code, patterns = 124, []string{`waiting for rank 1`, patterns[1]}
	}
	report, stacks := start(t, append(slices.Clone(command), fault)...).end(code, patterns...)
	hung := fault == "timeout" || fault == "sleep"
	if report.FailedRank == nil || *report.FailedRank != 1 || hung != (stacks != nil) ||
		hung && placeOf(stacks[0]) != lineOf("faults.py", fault) {
		t.Errorf("the report has %q, rank %v and\n%s", report.Cause, report.FailedRank, stack.Format(stacks, false))
	}
}

var endings = []string{"timeout", "raise", "crash", "sleep"}

func TestGlooBlamesTheRightRank(t *testing.T) {
	t.Parallel()
	program := []string{testutil.Peer(t, "torch/bin/python"), "testdata/faults.py", "gloo"}
	for i := 0; i == 0 || testutil.Long() && i < 2*len(endings); i++ {
		nodes, fault := 1+i%2, endings[i/2]
		command := append(layout(t, nodes), program...)
		t.Run(fmt.Sprint(fault, nodes), func(t *testing.T) { checkEnd(t, command, fault, 1) })
	}
}

func TestNCCL(t *testing.T) {
	if !*overNCCL {
		t.Skip("it needs a GPU, and -nccl")
	}
	command := []string{"--nproc-per-node", "3", "--share-devices", "testdata/faults.py", "nccl"}
	for _, fault := range endings {
		t.Run("end/"+fault, func(t *testing.T) {
			t.Parallel()
			checkEnd(t, command, fault, 128+int(syscall.SIGABRT))
		})
	}
	for _, fault := range faults {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			// Ranks wait for NCCL in torch.cuda.synchronize, and not in a collective.
			start(t, append(slices.Clone(command), fault)...).expect("faults.py", fault, "")
		})
	}
}

func TestHarmlessWaitsEndNoJob(t *testing.T) {
	t.Parallel()
	j := start(t, "-np", "2", testutil.Peer(t, "torch/bin/python"), "testdata/harmless.py")
	length := time.Second // two rounds of the watchdog
	if testutil.Long() {
		length = 8 * time.Second // and one of its comparisons
	}
	for _, wait := range []string{"compile", "checkpoint", "download", "suspend", "bubble", "early", "breakpoint"} {
		pids := j.ready(2)
		if wait == "suspend" {
			j.must(j.cmd.Process.Signal(syscall.SIGTSTP))
			j.await(func() string { // a question that is on its way to gorun as that stops gets no answer
				for _, pid := range append(pids, j.cmd.Process.Pid) {
					if info, _ := process.Inspect(pid); !info.Stopped {
						return fmt.Sprintf("process %d has not stopped", pid)
					}
				}
				return ""
			})
		}
		j.await(func() string {
			there := func(g stack.Group) bool {
				return wait == "suspend" && g.Stack.State == stack.Stopped || wait != "suspend" && g.Waits()
			}
			if !slices.ContainsFunc(j.stacks("--threads"), there) {
				return "no rank waits in " + wait
			}
			return ""
		})
		time.Sleep(length)
		j.ask("status").Want(0)
		j.must(j.cmd.Process.Signal(syscall.SIGCONT))
		j.must(os.WriteFile(filepath.Join(j.dir, wait), nil, 0o600))
	}
	fmt.Fprintln(j.stdin, "continue")
	if j.end(0, `(?s)sum 256\n.*sum 256\n`); strings.Contains(j.read("output"), "gorun:") {
		t.Errorf("gorun has spoken:\n%s", j.read("output"))
	}
}
