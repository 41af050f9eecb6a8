package stack

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

func eachPython(t *testing.T, test func(t *testing.T, python string)) {
	for _, version := range []string{"3.10", "3.11", "3.12", "3.13", "3.14", "3.14t"} {
		t.Run(version, func(t *testing.T) { test(t, testutil.Peer(t, "python"+version+"/bin/python")) })
	}
	t.Run("system", func(t *testing.T) { test(t, testutil.Program(t, "/usr/bin/python3")) })
	t.Run("libpython", func(t *testing.T) {
		library := testutil.Peer(t, "python3.12/lib/libpython3.12.so")
		prefix := filepath.Dir(filepath.Dir(library))
		program, source := filepath.Join(t.TempDir(), "python"), filepath.Join(t.TempDir(), "main.c")
		code := "int Py_BytesMain(int, char **); int main(int n, char **v) { return Py_BytesMain(n, v); }"
		if err := os.WriteFile(source, []byte(code), 0o600); err != nil {
			t.Fatal(err)
		}
		run(t, testutil.Program(t, "gcc"), "-o", program, source, library, "-Wl,-rpath,"+prefix+"/lib")
		t.Setenv("PYTHONHOME", prefix)
		test(t, program)
	})
}

func pythonFrames(s Stack) (frames []string) {
	for _, f := range s.Frames {
		if f.Language == Python {
			frames = append(frames, fmt.Sprint(f.Function, " ", f.File, ":", f.Line))
		}
	}
	return frames
}

// spy returns the frames of each thread as py-spy sees them.
func spy(t *testing.T, pid int) (threads [][]string) {
	var dump []struct {
		Frames []struct {
			Name, Filename string
			Line           int
		}
	}
	oracle := testutil.Peer(t, "py-spy/bin/py-spy")
	output := run(t, oracle, "dump", "--json", "--nonblocking", "--pid", strconv.Itoa(pid))
	if err := json.Unmarshal([]byte(output), &dump); err != nil {
		t.Fatal(err)
	}
	for _, thread := range dump {
		var frames []string
		for _, f := range thread.Frames {
			if f.Filename != "__init__" { // a shim of the interpreter's, which tracebacks leave out
				frames = append(frames, fmt.Sprint(f.Name, " ", f.Filename, ":", f.Line))
			}
		}
		threads = append(threads, frames)
	}
	return threads
}

func checkWithSpy(t *testing.T, python string, s Stack) {
	t.Helper()
	if strings.Contains(python, "3.14t") { // py-spy cannot read a free-threaded Python
		return
	}
	got, threads := pythonFrames(s), spy(t, s.PID)
	if !slices.ContainsFunc(threads, func(want []string) bool { return slices.Equal(got, want) }) {
		t.Errorf("got %q, but py-spy has %q", got, threads)
	}
}

func TestPythonAgreesWithTheOracles(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		for how, state := range map[string]State{"lock": Sleeping, "read": Sleeping, "gil": Running, "spin": Running} {
			pid := start(t, python, "testdata/waits.py", how)
			stack := reach(t, pid, state, at(t, "waits.py", how))
			var want []string
			for _, mark := range []string{how, "lambda", "sorted", "module"} {
				want = append(want, at(t, "waits.py", mark))
			}
			if place, _ := stack.Place(); !slices.Equal(usersLines(stack), want) || place.Function != "größe_数" {
				t.Errorf("want %v:\n%s", want, show(stack))
			}
			kill(t, pid, syscall.SIGSTOP)
			stack = reach(t, pid, Stopped, at(t, "waits.py", how))
			if how != "spin" { // at a line's last instruction, py-spy gives the next line in 3.10
				checkWithSpy(t, python, stack)
			}
			if how == "lock" {
				checkWithElfutils(t, stack)
			}
		}
	})
}

func TestPythonThreadsAndChildren(t *testing.T) {
	eachPython(t, func(t *testing.T, python string) {
		pid := start(t, python, "testdata/waits.py", "family")
		want := []string{
			"main " + at(t, "waits.py", "sleep"), "thread " + at(t, "waits.py", "worker"),
			"child " + at(t, "waits.py", "child"),
		}
		stacks := until(t, map[int]int{0: pid}, Options{Threads: true, Children: true}, func(stacks []Stack) bool {
			return slices.EqualFunc(stacks, want, func(s Stack, want string) bool {
				return string(s.Role)+" "+placeOf(s) == want && s.State == Sleeping && settled(s)
			})
		})
		for _, stack := range stacks {
			checkWithSpy(t, python, stack)
		}
		if stacks := Capture(context.Background(), map[int]int{0: pid}, Options{}); len(stacks) != 1 {
			t.Errorf("want only the main thread by default:\n%s", show(stacks...))
		}
	})
}

func TestWrappersAreFollowed(t *testing.T) {
	python := testutil.Program(t, "/usr/bin/python3")
	const script = "/usr/bin/python3 testdata/waits.py sleep"
	for name, command := range map[string][]string{
		"sh":         {"sh", "-c", script + "; true"},
		"nested":     {"bash", "-c", "env A=1 timeout --foreground 1000 sh -c '" + script + "; true'; true"},
		"pipeline":   {"bash", "-c", "sleep 1000 & " + script + " | cat"},
		"subprocess": {python, "-c", "import subprocess; subprocess.run('" + script + "'.split())"},
		"pipes":      {python, "-c", "from subprocess import *; run('" + script + "'.split(), stderr=PIPE)"},
		"system":     {python, "-c", "import os; os.system('" + script + "')"},
	} {
		t.Run(name, func(t *testing.T) {
			wrapper := launch(t, command...)
			pid := wrapper.ready(t)
			stack := reach(t, wrapper.pid, Sleeping, at(t, "waits.py", "sleep"))
			first := stack.Wrappers[0]
			if stack.PID != pid || first.PID != wrapper.pid || (first.Place != nil) != (command[0] == python) {
				t.Errorf("got pid %d through %+v, want %d", stack.PID, stack.Wrappers, pid)
			}
		})
	}
	t.Run("a rank that calls a tool is no wrapper", func(t *testing.T) {
		rank := launch(t, python, "-c", "import subprocess\nsubprocess.run(['sh', '-c', 'echo ready $$; sleep 1000'])")
		rank.ready(t)
		reach(t, rank.pid, Sleeping, "<string>:2")
	})
}

// startTorch starts ranks of testdata/train.py, of which the first has copies, and waits until they hang.
func startTorch(t testing.TB, size, copies int) map[int]int {
	python, store := testutil.Peer(t, "torch/bin/python"), filepath.Join(t.TempDir(), "store")
	t.Setenv("GLOO_SOCKET_IFNAME", "lo")
	var ranks []started
	for rank := range size {
		forks := map[int]int{0: copies}[rank]
		ranks = append(ranks, launch(t, python, "-W", "ignore", "testdata/train.py", store,
			strconv.Itoa(rank), strconv.Itoa(size), strconv.Itoa(forks)))
	}
	pids := map[int]int{}
	for rank := range size + copies {
		from := ranks[0]
		if rank < size {
			from = ranks[rank]
		}
		pids[rank] = from.ready(t)
	}
	until(t, pids, Options{}, func(stacks []Stack) bool {
		groups := Merge(stacks)
		return len(groups) == 2 && groups[1].Collective != "" && placeOf(groups[0].Stack) == at(t, "train.py", "loader")
	})
	return pids
}

func TestTorchRankBehindAStuckDataLoader(t *testing.T) {
	stacks := until(t, startTorch(t, 3, 0), Options{Children: true}, func(stacks []Stack) bool {
		return len(stacks) == 4 && placeOf(stacks[2]) == at(t, "train.py", "worker") && settled(stacks[0])
	})
	groups := Merge(stacks)
	t.Log("\n" + Format(groups, false))
	odd, others := groups[0], groups[1]
	if !odd.Odd || !slices.Equal(odd.Ranks, []int{1}) || others.Odd || !slices.Equal(others.Ranks, []int{0, 2}) {
		t.Error("want rank 1 alone as the odd one")
	}
	line := at(t, "train.py", "all_reduce")
	if others.Collective != "torch.distributed.all_reduce" || location(*others.Place) != line {
		t.Error("want the others in all_reduce")
	}
	if !strings.Contains(show(stacks[0]), "c10d::Work::wait in libtorch_cpu.so") {
		t.Errorf("want torch's own frames above Python's:\n%s", show(stacks[0]))
	}
}

// BenchmarkTorchRanks reads and merges 64 processes that hang in PyTorch, with nothing kept between rounds.
func BenchmarkTorchRanks(b *testing.B) {
	pids := startTorch(b, 2, 62)
	for b.Loop() {
		if groups := Merge(Capture(context.Background(), pids, Options{})); len(groups) != 2 {
			b.Fatal(Format(groups, false))
		}
	}
}
