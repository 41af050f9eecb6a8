// Package bench_test runs gorun bench as a user would. It checks results and formats, never speed.
package bench_test

import (
	"encoding/csv"
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
)

func bench(t *testing.T, environ []string, flags string) (stdout, stderr string, code int) {
	t.Helper()
	r := testutil.Command{Env: environ}.Gorun(t, strings.Fields("bench --timeout 120 --iters 2 --warmup 1 "+flags)...)
	return r.Stdout, r.Stderr, r.Code
}

func TestEveryOperationIsCheckedAndItsBandwidthsAddUp(t *testing.T) {
	for op, busFactor := range map[string]float64{
		"allreduce": 4. / 3, "reduce": 1, "broadcast": 1, "sendrecv": 1, "allgather": 2. / 3, "gather": 2. / 3,
		"scatter": 2. / 3, "reduce_scatter": 2. / 3,
		"alltoall": 2. / 3, "allgatherv": 2. / 3, "gatherv": 2. / 3, "scatterv": 2. / 3, "reducescatterv": 2. / 3,
		"alltoallv": 2. / 3,
	} {
		const flags = "-np 3 --backend shm --json -b 24 -e 384K -f 128 --root 1 --type bfloat16 --reduction avg"
		stdout, stderr, code := bench(t, nil, flags+" --op "+op)
		var report struct{ Results []map[string]any }
		if err := json.Unmarshal([]byte(stdout), &report); err != nil || code != 0 || len(report.Results) != 3 {
			t.Fatalf("%s: code %d, %v\n%s%s", op, code, err, stdout, stderr)
		}
		row, form := report.Results[2], ""
		if op == "broadcast" {
			form = "in_place_"
		}
		algorithm := 384 * 1024 / row[form+"time_us"].(float64) / 1000
		near := func(key string, want float64) bool { return math.Abs(row[form+key].(float64)/want-1) < 1e-9 }
		if row["size"] != 384.*1024 || row[form+"wrong"] != 0. || !near("algbw_gbps", algorithm) ||
			!near("busbw_gbps", algorithm*busFactor) {
			t.Errorf("%s: %v", op, row)
		}
	}
}

func TestTableAndCSV(t *testing.T) {
	table, _, _ := bench(t, nil, "-np 2 --backend shm --memory slice -b 1K -e 4K")
	if !strings.Contains(table, "in ordinary slices") || !strings.Contains(table, "busbw") ||
		strings.Count(table, "float32") != 3 {
		t.Errorf("the table is:\n%s", table)
	}
	stdout, _, _ := bench(t, nil, "-np 2 --backend shm --op barrier --csv")
	records, err := csv.NewReader(strings.NewReader(stdout)).ReadAll()
	if err != nil || len(records) != 2 || records[0][5] != "time_us" {
		t.Errorf("%v in:\n%s", err, stdout)
	}
}

func TestADeviceBackendInBothPlacements(t *testing.T) {
	testutil.Make(t, "bin/gorun-bench")
	testutil.Make(t, "bin/gorun-plugin-nccl")
	environ := fakevendor.Environ(t, fakevendor.Config{Vendor: discover.NVIDIA, Devices: 2})
	for _, placement := range []string{"plugin", "rank"} {
		stdout, stderr, code := bench(t, environ, "-e 4K -f 16 --backend nccl --placement "+placement)
		if code != 0 || !strings.Contains(stdout, "on 2 ranks, backend nccl ("+placement) {
			t.Errorf("code %d\n%s%s", code, stdout, stderr)
		}
	}
}

func TestMistakesAreExplained(t *testing.T) {
	for flags, text := range map[string]string{
		"-b 8X": "want whole bytes", "-e 99999T": "up to 1T", "-b 2K -e 1K": "swap them", "-f 1": "from 2",
		"--op sum":        "want one of allgather",
		"--json out.json": "prints to standard output", "--json --csv": "choose one",
		"--gemm 64": "belong to --overlap", "--nonsense": "nonsense",
		"--backend shm -e 1T": "lower -e", "--backend shm --root 1": "not one of the 1 ranks",
	} {
		if _, stderr, code := bench(t, nil, flags); code == 0 || !strings.Contains(stderr, text) {
			t.Errorf("%s: code %d, want %q in:\n%s", flags, code, text, stderr)
		}
	}
}

func TestARootBeyondTheRanksIsRefusedBeforeTheyStart(t *testing.T) {
	const want = "gorun: bench: --root 2 is not one of the 2 ranks: give 0 to 1\n"
	if _, stderr, code := bench(t, nil, "-np 2 --op broadcast --root 2"); code != 2 || stderr != want {
		t.Errorf("code %d and %q, want 2 and %q", code, stderr, want)
	}
}
