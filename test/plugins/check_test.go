package plugins_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

func TestCheckPassesTheHostBackend(t *testing.T) {
	t.Parallel()
	gorun(t, nil, "plugin", "check", "-np", "2", testutil.Make(t, "bin/gorun-plugin-shm")).
		want(0, `allreduce +ok +50 .* declared`, `host memory +ok`, `abort +ok`, `clean exit +ok`, ` 0 failed`)
}

func TestCheckPassesTheExampleUnderAnyFileName(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "a build: 2")
	if err := os.Symlink(testutil.Make(t, toy), path); err != nil {
		t.Fatal(err)
	}
	gorun(t, nil, "plugin", "check", path).want(0, `-np 3, 3 x Toy 1`, `allreduce +ok +50 .* by fallback`, `stream wait +ok`, ` 0 failed`)
}

func TestCheckCatchesFaults(t *testing.T) {
	const rows = "^(allreduce|broadcast|stream order|stream wait|abort|clean exit)$"
	for fault, c := range map[string]struct {
		failing []string
		cause   string
	}{
		"none":   {nil, `allreduce +ok .* 1 declared, the rest by fallback`},
		"sum":    {[]string{"allreduce", "stream order"}, `allreduce of 64 int32 by sum.*element 63 of the output`},
		"wait":   {[]string{"stream wait"}, `ran before the event on stream 1`},
		"stream": {[]string{"stream order"}, `behind a receive and a copy on its stream: broadcast`},
		"hang":   {[]string{"allreduce"}, `allreduce of 64 int32 by sum.*hang: no progress for 8s(?s:.*)skip .* after a hang`},
		"crash":  {[]string{"allreduce", "stream order"}, `allreduce +FAIL .*rank 1 .*its broken plugin \(pid \d+\) exited with status 2`},
		"close":  {[]string{"abort", "clean exit"}, `clean exit +FAIL .*rank 1 .*its broken plugin \(pid \d+\) exited with status 2`},
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			timeout := "1m"
			if fault == "hang" {
				timeout = "8s"
			}
			r := gorun(t, nil, "plugin", "check", "-np", "2", "--only", rows, "--timeout", timeout, "--backend-opt", "fault="+fault,
				testutil.Make(t, "build/broken/gorun-plugin-broken"))
			r.want(min(len(c.failing), 1), c.cause)
			var failed []string
			for _, row := range regexp.MustCompile(`(?m)^(\S.*?) +FAIL`).FindAllStringSubmatch(r.output, -1) {
				failed = append(failed, row[1])
			}
			if !slices.Equal(failed, c.failing) {
				t.Errorf("%q failed, want %q:\n%s", failed, c.failing, r.output)
			}
		})
	}
}

func TestCheckRefusesBadInput(t *testing.T) {
	t.Parallel()
	path := testutil.Make(t, toy)
	gorun(t, nil, "plugin", "check").want(2, `takes one plugin`)
	gorun(t, nil, "plugin", "check", path, "-np", "2").want(2, `after its flags`)
	gorun(t, nil, "plugin", "check", "-np", "0", path).want(2, `-np 0: want 1 to`)
	gorun(t, nil, "plugin", "check", "--timeout", "soon", path).want(2, `--timeout "soon"`)
	gorun(t, nil, "plugin", "check", "--only", "nothing", path).want(2, `matches some of: open; copy`)
	gorun(t, nil, "plugin", "check", "--backend-opt", "x", path).want(2, `want KEY=VALUE`)
	gorun(t, nil, "plugin", "check", "-np", "4", path).want(2, `--share-devices`)
	gorun(t, nil, "plugin", "check", "./absent").want(127, `no such file`)
	gorun(t, nil, "plugin", "check", "/bin/true").want(1, `is not a working gorun plugin`)
	gorun(t, nil, "plugin", "check", "--backend-opt", "toy.memory=lots", path).want(1, `toy.memory="lots" is not a number`)
}
