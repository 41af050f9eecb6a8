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
}

func TestCheckCatchesFaults(t *testing.T) {
	t.Parallel()
	const rows = "^(allreduce|broadcast|stream order|stream wait|abort|clean exit)$"
	const exited = `rank 1 .*its broken plugin \(pid \d+\) exited with status 2`
	for fault, c := range map[string]struct {
		failing []string
		cause   string
	}{
		"none":   {nil, `allreduce +ok .* 1 declared, the rest by fallback`},
		"sum":    {[]string{"allreduce", "stream order"}, `allreduce of 64 int32 by sum.*element 63 of the output`},
		"wait":   {[]string{"stream wait"}, `ran before the event on stream 1`},
		"stream": {[]string{"stream order"}, `behind a receive and a copy on its stream: broadcast`},
		"hang": {[]string{"allreduce"},
			`allreduce of 64 int32 by sum.*hang: no progress for 8s(?s:.*)skip .* after a hang`},
		"crash": {[]string{"allreduce", "stream order"}, `allreduce +FAIL .*` + exited},
		"close": {[]string{"abort", "clean exit"}, `clean exit +FAIL .*` + exited},
	} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			timeout := "1m"
			if fault == "hang" {
				timeout = "8s"
			}
			r := gorun(t, nil, "plugin", "check", "-np", "2", "--only", rows, "--timeout", timeout, "--backend-opt",
				"fault="+fault,
				testutil.Make(t, "build/broken/gorun-plugin-broken"))
			r.Want(min(len(c.failing), 1), c.cause)
			var failed []string
			for _, row := range regexp.MustCompile(`(?m)^(\S.*?) +FAIL`).FindAllStringSubmatch(r.Output(), -1) {
				failed = append(failed, row[1])
			}
			if !slices.Equal(failed, c.failing) {
				t.Errorf("%q failed, want %q:\n%s", failed, c.failing, r.Output())
			}
		})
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
