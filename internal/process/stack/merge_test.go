package stack

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/textio"
)

const c10d = "/env/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py"

func py(function, file string, line int) Frame {
	return Frame{Language: Python, Function: function, File: file, Line: line}
}

func compiled(function, module, file string, line int) Frame {
	return Frame{Language: Native, Function: function, Module: module, File: file, Line: line, Address: 1}
}

func rank(number int, frames ...Frame) Stack {
	return Stack{Rank: number, Role: Main, PID: 100 + number, Name: "python", State: Sleeping, Frames: frames}
}

func TestPlaceAndCollective(t *testing.T) {
	libc := compiled("poll", "/usr/lib/libc.so.6", "poll.c", 9)
	for _, test := range []struct {
		place, collective string
		frames            []Frame
	}{
		{"a.py:3", "torch.distributed.all_gather_object", []Frame{
			libc, py("all_gather", c10d, 1), py("all_gather_object", c10d, 2), py("f", "a.py", 3)}},
		{"a.py:3", "torch.distributed.Work.wait", []Frame{
			compiled("c10d::Work::wait", "/env/lib/libtorch_cpu.so", "", 0), py("f", "a.py", 3)}},
		{"fit.py:2", "", []Frame{
			py("get", "/usr/lib/python3.11/queue.py", 1), py("fit", "/usr/lib/python3/dist-packages/my/fit.py", 2),
			py("_run_code", "<frozen runpy>", 3)}},
		{"a.f90:5", "MPI_Allreduce", []Frame{
			compiled("progress", "/home/spack/libnet.so", "net.c", 1),
			compiled("PMPI_Allreduce", "/x/libmpi.so", "r.c", 2),
			compiled("mpi_allreduce_f08_", "/x/libmpi_usempif08.so", "", 0), compiled("MAIN__", "/a", "a.f90", 5)}},
		{"a.cc:7", "", []Frame{
			libc, compiled("std::mutex::lock", "/a", "/usr/include/c++/12/mutex", 1),
			compiled("mpi_setup", "/a", "a.cc", 7)}},
		{"solve.go:4", "ccl.AllReduce", []Frame{
			{Language: Go, Function: ownModule + "ccl.(*Comm).AllReduce", File: "comm.go", Line: 1},
			{Language: Go, Function: "example.com/lib.Sum", File: "example.com/lib@v1.0.0/sum.go", Line: 2},
			{Language: Go, Function: "app/solver.Step", File: "app/solver/solve.go", Line: 4}}},
	} {
		if stack := rank(0, test.frames...); placeOf(stack) != test.place || stack.Collective() != test.collective {
			t.Errorf("got %s in %q, want %s in %q", placeOf(stack), stack.Collective(), test.place, test.collective)
		}
	}
}

func TestOddRankStandsOut(t *testing.T) {
	var stacks []Stack
	for number := 7; number >= 0; number-- {
		polling := compiled(fmt.Sprint("poll", number), "/usr/lib/libc.so.6", "", 0)
		stacks = append(stacks, rank(number, polling, py("barrier", c10d, 40), py("main", "train.py", 9)))
	}
	stacks[2] = rank(5, py("save\x1b", "train.py", 3), py("main", "train.py", 8))
	stacks[2].Syscall = "read"
	want := `rank 5 (python, pid 105): sleeping in read   <== differs
 -> save� at train.py:3
    main at train.py:8

ranks 0-4,6-7: in torch.distributed.barrier
    poll0 in libc.so.6
    barrier at torch/distributed/distributed_c10d.py:40
 -> main at train.py:9
`
	if got := Format(Merge(stacks), false); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}

	var carried []Stack
	text, _ := json.Marshal(stacks)
	if err := json.Unmarshal(text, &carried); err != nil || !reflect.DeepEqual(Merge(carried), Merge(stacks)) {
		t.Errorf("stacks differ after JSON: %v", err)
	}
}

func TestWhoIsOdd(t *testing.T) {
	// A letter is a rank: at line a or b, in collective X or Y, stopped in X, or unreadable.
	for ranks, want := range map[string]string{
		"aaa": "", "ab": "", "aab": "2", "Xa": "1", "Xaa": "1-2", "XXY": "2", "XY": "",
		"Xs": "1", "XX?": "", "XXa?": "2",
	} {
		var stacks []Stack
		for number, kind := range ranks {
			stack := rank(number, py("main", "train.py", int(kind)))
			switch kind {
			case 'X', 'Y':
				stack = rank(number, py(string(kind), c10d, 1), stack.Frames[0])
			case 's':
				stack = rank(number, py("X", c10d, 1), py("main", "train.py", 'X'))
				stack.State = Stopped
			case '?':
				stack.Frames, stack.Problem = nil, "tracing is forbidden"
			}
			stacks = append(stacks, stack)
		}
		got := ""
		for _, group := range Merge(stacks) {
			if group.Odd {
				got += textio.Ranges(group.Ranks)
			}
		}
		if got != want {
			t.Errorf("%s: the odd ranks are %q, want %q", ranks, got, want)
		}
	}
}

func TestManyPlacesFitAScreen(t *testing.T) {
	var stacks []Stack
	for number := range 1000 {
		stack := rank(number)
		for depth := range 100 {
			stack.Frames = append(stack.Frames, py("f", "train.py", 1+depth+min(number, 100)))
		}
		stacks = append(stacks, stack)
	}
	text := Format(Merge(stacks), false)
	complete := strings.Contains(text, "ranks 100-999") && strings.Contains(text, "87 more places")
	if strings.Count(text, "\n") > 50 || !complete {
		t.Error(text)
	}
}
