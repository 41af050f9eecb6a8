package hang

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

func TestOnlyAProvenDeadlockRestarts(t *testing.T) {
	t.Parallel()
	program := testutil.Make(t, "build/deadlock")
	begin := func(how string, flags ...string) *running {
		j := start(t, slices.Concat(flags, []string{"--rsh", testutil.FakeSSH(t), "-H", "a,b", program, how})...)
		j.ready(2)
		return j
	}
	release := func(j *running) { j.must(os.WriteFile(filepath.Join(j.dir, "go"), nil, 0o600)) }
	harmless := []*running{begin("early", "--max-restarts", "1"), begin("helped", "--max-restarts", "1")}
	unasked := begin("blocking")

	j := begin("blocking", "--max-restarts", "1")
	release(j)
	report, _ := j.end(0, `gorun: the job is deadlocked: every rank waits`, `rank 1: .* in recv.*waiting for rank 0`,
		`-> main.main at .*main.go:`, `gorun: restart 1 of 1`)
	if report.Restarts != 1 || report.LostSeconds < 10 {
		t.Errorf("%d restarts have cost %v s", report.Restarts, report.LostSeconds)
	}

	time.Sleep(time.Second) // the others have by then stood for longer
	for _, j := range harmless {
		release(j)
		j.end(0)
	}
	for _, j := range append(harmless, unasked) {
		if strings.Contains(j.read("output"), "gorun:") {
			t.Errorf("gorun has spoken:\n%s", j.read("output"))
		}
	}
}

func TestGlooDeadlocksAreProven(t *testing.T) {
	if !testutil.Long() {
		t.Skip("make test-long runs it")
	}
	t.Parallel()
	flags := []string{"--max-restarts", "1", "--no-restart-on", "124"}
	program := []string{testutil.Peer(t, "torch/bin/python"), "testdata/faults.py", "gloo"}
	for fault, blamed := range map[string]bool{"cycle": false, "order": true} {
		j := start(t, slices.Concat(flags, layout(t, 2), program, []string{fault})...)
		report, _ := j.end(124, `the job is deadlocked`, lineOf("faults.py", fault))
		if rank := report.FailedRank; blamed != (rank != nil) || blamed && *rank != 1 {
			t.Errorf("%s: the report blames %v", fault, rank)
		}
	}
}
