package plan_test

import (
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil/fakesysfs"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// The machine of these tests has cores 0-3 and 4-7 on two sockets, and their second threads are 8-15.

func showCPUs(l *jobplan.Launch) string { return textio.Ranges(l.CPUs) }

func TestListedCPUs(t *testing.T) {
	m := fakesysfs.New(t).CPUs(2, 4)
	for line, want := range map[string]string{
		"mpiexec -n 3 -bind-to user:9,0+2-3":                       "9 0,2-3 ",
		"mpiexec -n 1 -bind-to user:16":                            "exit 2: ...may use only 0-15",
		"gorun -n 3 --cpu-bind=map_cpu:5,1":                        "5 1 5",
		"gorun -n 2 --cpus-per-task 4":                             "0-1,8-9 2-3,10-11",
		"mpirun -np 3 --cpu-list 5,0-1 --bind-to cpu-list:ordered": "5,13 0,8 1,9",
		"gorun -np 2 --cpu-list 5,0-1 --bind-to cpu-list:ordered":  "5 0",
		"mpirun -np 3 --map-by pe-list=1,0:ordered":                "exit 2: ...3 ranks need as many CPUs",
		"mpirun -np 1 --map-by pe-list=1,0:ordered true : -np 1":   "1,9 0,8",

		"mpirun --bind-to core -np 2 --cpu-set 6-7 true : -np 1 --cpu-set 0":             "6,14 7,15 0,8",
		"gorun -np 1 true : --cpu-set 2-3 -np 2":                                         " 2-3 2-3",
		"gorun --bind-to core --cpu-set 0-1 -np 1 true : --cpu-set 4 -np 1 true : -np 1": "0 4 1",

		"mpirun -np 1 true : --cpu-set 8 -np 1": "exit 2: ...counts the 8 cores",
	} {
		launches, _, err := launchesOf(t, specOf(t, m, line+" true"))
		if got := outcome(launches, err, showCPUs); !matches(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestRankSlots(t *testing.T) {
	m := fakesysfs.New(t).CPUs(2, 4)
	for _, c := range []struct{ flags, list, want string }{
		{"", "1-2,5", "1-2,5,9-10,13"},
		{"", "1:0-2", "4-6,12-14"},
		{"", "1:0,2", "4,6,12,14"},
		{"", "1:*", "4-7,12-15"},
		{"", "S1", "4-7,12-15"},
		{"", "s0:c1", "1,9"},
		{"", "1:0:1", "12"},
		{"", "0:0;1:0", "0,4,8,12"},
		{"", "0:0,1,1:3", "0-1,7-9,15"},
		{"", "*", "0-15"},
		{"--use-hwthread-cpus", "1,2", "1,8"},
		{"--cpu-set 2-5", "1:1", "5"},
		{"--bind-to core", "", "0,8"},
		{"", "2:0", "exit 2: ...:7: slot=2:0: there is no socket 2"},
		{"", "0:4", "exit 2: ...there is no core 4"},
	} {
		spec := specOf(t, m, "gorun -np 1 "+c.flags+" true")
		spec.Layout.RankSlots = []job.RankSlot{{List: c.list, Line: 7}}
		launches, _, err := launchesOf(t, spec)
		if got := outcome(launches, err, showCPUs); !matches(got, c.want) {
			t.Errorf("%s slot=%s: got %q, want %q", c.flags, c.list, got, c.want)
		}
	}
}

func TestSeatsChooseCoresAndDevices(t *testing.T) {
	m := fakesysfs.New(t).CPUs(2, 4).Add(discover.NVIDIA, 4)
	spec := specOf(t, m, "gorun -np 2 --bind-to core --virtual-local-rank true")
	spec.Layout.Seats = [][]int{{1, 2}}
	launches, _, err := launchesOf(t, spec)
	show := func(l *jobplan.Launch) string { return showCPUs(l) + "/" + l.Getenv("CUDA_VISIBLE_DEVICES") }
	if got, want := outcome(launches, err, show), "1,9/1 4,12/2"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
