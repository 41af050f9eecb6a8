package plugins_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

func TestCheckPassesTheHostBackend(t *testing.T) {
	t.Parallel()
	gorun(t, nil, "plugin", "check", "-np", "2", testutil.Make(t, "bin/gorun-plugin-shm")).
		Want(0, `allreduce +ok +50 .* declared`, `host memory +ok`, `abort +ok`, `clean exit +ok`, ` 0 failed`)
}

func TestCheckPassesTheExampleUnderAnyFileName(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "a build: 2")
	if err := os.Symlink(testutil.Make(t, toy), path); err != nil {
		t.Fatal(err)
	}
	gorun(t, nil, "plugin", "check", path).Want(0, `-np 3, 3 x Toy 1`, `allreduce +ok +50 .* by fallback`,
		`stream wait +ok`, ` 0 failed`)
	gorun(t, nil, "plugin", "check", "-H", "localhost:2", path).Want(2, `name it gorun-plugin-toy`)
}

// checkReport is what --json prints.
type checkReport struct {
	Plugin, Backend, Error  string
	Ranks                   int
	Passed, Failed, Skipped int
	Checks                  []struct {
		Check, Result, Note string
		Cases               int
	}
}

func checkAsJSON(t *testing.T, args ...string) (report checkReport, r testutil.Result) {
	t.Helper()
	r = gorun(t, nil, append([]string{"plugin", "check", "--json"}, args...)...)
	if err := json.Unmarshal([]byte(r.Stdout), &report); err != nil {
		t.Fatalf("%v in:\n%s", err, r.Output())
	}
	return report, r
}

const exited = `rank 1 .*its broken plugin \(pid \d+\) exited with status 2`

// faults are those of testdata/broken, each with the check that catches it.
var faults = map[string]struct {
	check, cause string
	// racing says that the fault shows only if the plugin runs while the check holds a rank back.
	racing bool
}{
	"sum":      {"allreduce", `allreduce of 64 int32 by sum.*element 63 of the output`, false},
	"input":    {"allreduce", `of the input`, false},
	"hang":     {"allreduce", `hang: no progress for 8s`, false},
	"crash":    {"allreduce", exited, false},
	"rounding": {"precision", `allreduce of 64 bfloat16 by sum`, false},
	"signed":   {"precision", `allreduce of 64 uint32 by max`, false},
	"double":   {"precision", `allreduce of 64 int64 by sum`, false},
	"overrun":  {"odd sizes", `broadcast of 1 uint8.*element 1 of the output \(1 long\)`, false},
	"in place": {"in place", `allreduce of \d+ int32 by sum in place`, false},
	"large":    {"large", `broadcast of 2097155 float32`, false},
	"copy":     {"copy", `wrote outside its destination`, false},
	"alloc":    {"out of memory", `was reported as a success`, false},
	"order":    {"message order", `did not arrive in the order`, false},
	"close":    {"clean exit", exited, false},
	"barrier":  {"barrier", `on rank 0, the barrier was done before rank 1 had entered it`, true},
	"event":    {"events", `the event behind a receive was done before rank \d had entered it`, true},
	"wait":     {"stream wait", `ran before the event on stream`, true},
	"stream":   {"stream order", `behind a receive and a copy on its stream: broadcast`, true},
	"abort":    {"abort", `did not close its session|died or froze while closing`, true},
	"lost":     {"abort", `a receive that nobody sent to ended with no error|that rank 1 never joined`, true},
}

const broken = "build/broken/gorun-plugin-broken"

func TestCheckCatchesFaults(t *testing.T) {
	t.Parallel()
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			only, timeout := "^"+fault.check+"$", "1m"
			if name == "hang" {
				only, timeout = only+"|clean exit", "8s"
			}
			// A machine under load may starve the plugin for that while. Nothing makes a sound plugin fail.
			report, r := checkReport{}, testutil.Result{}
			for try := 0; try == 0 || try < 10 && fault.racing && r.Code == 0; try++ {
				report, r = checkAsJSON(t, "-np", "2", "--only", only, "--timeout", timeout,
					"--backend-opt", "fault="+name, testutil.Make(t, broken))
			}
			if name == "hang" {
				r.Want(1, fault.cause, `"skip"(?s:.*)after a hang`)
			} else if r.Code != 1 || report.Failed != 1 || len(report.Checks) != 2 ||
				!regexp.MustCompile(fault.cause).MatchString(report.Checks[1].Note) {
				t.Errorf("want %s to fail with %s, and got code %d:\n%s", fault.check, fault.cause, r.Code, r.Output())
			}
		})
	}
}

func TestCheckPassesThatPluginWithoutAFault(t *testing.T) {
	t.Parallel()
	var checks []string
	for _, fault := range faults {
		checks = append(checks, fault.check)
	}
	gorun(t, nil, "plugin", "check", "-np", "2", "--only", strings.Join(checks, "|"), testutil.Make(t, broken)).
		Want(0, `allreduce +ok .* 8 declared, the rest by fallback`, `precision +ok +8 `, ` 0 failed, 0 skipped`)
}

func TestCheckGoesOnAfterACrash(t *testing.T) {
	t.Parallel()
	gorun(t, nil, "plugin", "check", "-np", "2", "--only", "allreduce|broadcast", "--backend-opt", "fault=crash",
		testutil.Make(t, broken)).Want(1, `allreduce +FAIL .*`+exited, `broadcast +ok`, `2 passed, 1 failed`)
}

func TestCheckRunsAcrossNodes(t *testing.T) {
	t.Parallel()
	only := "allreduce|barrier|events|message order|abort|clean exit"
	if testutil.Long() {
		only = ""
	}
	hosts := []string{"--rsh", testutil.FakeSSH(t), "-H", "a:2,b:1", "--only", only}
	path := testutil.Make(t, "bin/gorun-plugin-shm")
	report, r := checkAsJSON(t, append(hosts, path)...)
	if r.Code != 0 || report.Plugin != path || report.Backend != "shm" || report.Ranks != 3 || report.Passed < 7 ||
		report.Passed+report.Skipped != len(report.Checks) || !strings.Contains(report.Checks[0].Note, "2 nodes") {
		t.Errorf("exit code %d:\n%s", r.Code, r.Output())
	}
	report, r = checkAsJSON(t, append(hosts, testutil.Make(t, toy))...)
	if r.Code == 0 || !strings.Contains(report.Error, "node") {
		t.Errorf("a backend for one node gave exit code %d:\n%s", r.Code, r.Output())
	}
}

func TestCheckRefusesBadInput(t *testing.T) {
	t.Parallel()
	path := testutil.Make(t, toy)
	gorun(t, nil, "plugin", "check").Want(2, `takes one plugin`)
	gorun(t, nil, "plugin", "check", path, "-np", "2").Want(2, `after its flags`)
	gorun(t, nil, "plugin", "check", "-np", "0", path).Want(2, `-np 0: want 1 to`)
	gorun(t, nil, "plugin", "check", "--timeout", "soon", path).Want(2, `--timeout "soon"`)
	gorun(t, nil, "plugin", "check", "--only", "nothing", path).Want(2, `matches some of: open; copy`)
	gorun(t, nil, "plugin", "check", "--backend-opt", "x", path).Want(2, `want KEY=VALUE`)
	gorun(t, nil, "plugin", "check", "-np", "4", path).Want(2, `--share-devices`)
	gorun(t, nil, "plugin", "check", "./absent").Want(127, `no such file`)
	gorun(t, nil, "plugin", "check", "/bin/true").Want(1, `is not a working gorun plugin`)
	gorun(t, nil, "plugin", "check", "--backend-opt", "toy.memory=lots", path).Want(1,
		`toy.memory="lots" is not a number`)
}
