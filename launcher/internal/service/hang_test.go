package service_test

import (
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/jobserver"
	"github.com/gorun-hpc/gorun/launcher/internal/service/watchdog"
)

func TestWarningCarriesStacksAndEndsNothing(t *testing.T) {
	t.Parallel()
	j, _ := lagging(t, jobserver.Config{WarnAfter: time.Second, Inspect: true})
	sleeper := exec.CommandContext(t.Context(), "sleep", "600")
	if err := sleeper.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = sleeper.Wait() })
	for rank, node := range j.job.Nodes {
		j.nodes[node].RankStarted(rank, sleeper.Process.Pid)
	}
	eventually(t, "a warning", func() bool { return len(j.warnings()) > 0 })
	wantText(t, j.warnings()[0], "waiting for rank 1\n", "\n  stacks:\n    ranks 0-2: sleeping", "nanosleep")
	if len(j.failed) > 0 {
		t.Error("a warning ended the job")
	}
}

func TestAnAbortIsAcknowledgedOnceTheCoordinatorHasIt(t *testing.T) {
	t.Parallel()
	j := twoNodes(t)
	client := dial(t, j, 1)
	j.uplinks[1].Lock()
	time.AfterFunc(300*time.Millisecond, j.uplinks[1].Unlock)
	abort := agentapi.MPIEvent{Rank: 1, Kind: agentapi.MPIAbort, Code: 9}
	if _, err := client.Call(deadline(t), agentapi.TypeMPI.Frame(abort), nil, nil); err != nil {
		t.Fatal(err)
	}
	if len(j.failed) == 0 {
		t.Fatal("the rank may exit, and make its peers fail, before the coordinator knows of its abort")
	}
	if f := failure(t, j); f.Rank != 1 || f.Code != 9 {
		t.Errorf("got %+v", f)
	}
}

func TestWhoIsAbsentWhenRank0TimesOut(t *testing.T) {
	for name, c := range map[string]struct {
		waitsFor     [4][]int
		gaveUp, want []int
	}{
		"two are late":            {waitsFor: [4][]int{{1, 3}, nil, {1, 3}}, want: []int{1, 3}},
		"a chain":                 {waitsFor: [4][]int{{1}, {2}, {3}}, want: []int{3}},
		"an unrelated wait":       {waitsFor: [4][]int{{1}, nil, {3}}, want: []int{1}},
		"another victim":          {waitsFor: [4][]int{{1, 2}}, gaveUp: []int{1}, want: []int{2}},
		"one in another order":    {waitsFor: [4][]int{{2}, {2}, {0, 1, 3}, {2}}, want: []int{2}},
		"a ring has no culprit":   {waitsFor: [4][]int{{1}, {2}, {3}, {0}}},
		"all came, and it failed": {waitsFor: [4][]int{{}, {}, {}, {}}},
	} {
		snapshot := watchdog.NewSnapshot(&service.Job{Nodes: make([]int, 4), Hosts: []string{"a"}})
		for rank, missing := range c.waitsFor {
			if missing != nil {
				snapshot.AddWait(rank, "allreduce", time.Minute, missing)
			}
		}
		got := watchdog.NewFindings(snapshot, []watchdog.Captured{{GaveUp: c.gaveUp}}).Absent(0)
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
