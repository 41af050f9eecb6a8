// Package torchrun_test holds gorun to the real torchrun.
package torchrun_test

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

// run starts a launcher in dir with torch's Python first on PATH, and returns
// its sorted stdout lines, without Gloo's own, and its stderr.
func run(t *testing.T, launcher, dir string, args ...string) ([]string, string) {
	t.Helper()
	bin := filepath.Dir(testutil.Peer(t, "torch/bin/python"))
	command := testutil.Command{Dir: dir, OnlyEnv: true, Env: []string{
		"PATH=" + bin + ":/usr/bin:/bin", "HOME=" + dir, "TMPDIR=" + t.TempDir(),
		"GLOO_SOCKET_IFNAME=lo", "LC_ALL=C.UTF-8",
	}}
	r := command.Run(t, append([]string{launcher}, args...)...).Want(0)
	lines := slices.Sorted(strings.Lines(r.Stdout))
	return slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "[Gloo]") }), r.Stderr
}

// observed is what a job shows of its launcher.
type observed struct {
	console   []string
	logs      map[string]string
	variables map[string]string
}

func observe(t *testing.T, launcher string) observed {
	t.Helper()
	dir := t.TempDir()
	o := observed{logs: map[string]string{}, variables: map[string]string{}}
	o.console, _ = run(t, launcher, dir, "--nproc_per_node=2", "--rdzv-backend", "c10d", "--rdzv-endpoint",
		"127.0.0.1:0", "--rdzv-id", "job7",
		"--local-addr", "127.0.0.1", "--max-restarts", "3", "--role", "trainer", "--log-dir", "logs", "--tee", "1",
		"--redirects", "1:2", "--no-python",
		"sh", "-c", `env -0 >env$RANK; echo out$RANK; echo err$RANK >&2`)
	random := regexp.MustCompile(`.*logs/job7_[^/]+`)
	err := filepath.WalkDir(filepath.Join(dir, "logs"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		o.logs[random.ReplaceAllString(path, "RUN")] = string(text)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	pairs, err := os.ReadFile(filepath.Join(dir, "env1"))
	if err != nil {
		t.Fatal(err)
	}
	for pair := range strings.SplitSeq(string(pairs), "\x00") {
		name, value, _ := strings.Cut(pair, "=")
		o.variables[name] = random.ReplaceAllString(value, "RUN")
	}
	return o
}

func TestWorkerSeesWhatTorchrunGivesIt(t *testing.T) {
	t.Parallel()
	want, got := observe(t, testutil.Peer(t, "torch/bin/torchrun")), observe(t, testutil.Make(t, "bin/gorun"))
	if !slices.Equal(got.console, want.console) || len(want.console) != 2 {
		t.Errorf("console: got %q, want %q", got.console, want.console)
	}
	if !maps.Equal(got.logs, want.logs) || len(want.logs) != 3 {
		t.Errorf("logs: got %q, want %q", got.logs, want.logs)
	}

	if port, err := strconv.Atoi(got.variables["MASTER_PORT"]); err != nil || port < 1024 {
		t.Errorf("MASTER_PORT is %q", got.variables["MASTER_PORT"])
	}
	// Besides those that differ from run to run, the OpenMP runtime inside torchrun leaves variables in its
	// environment, and gorun has three for --inspect.
	unlike := regexp.MustCompile(`^(MASTER_PORT|HOME|PWD|TMPDIR|GORUN_.*|_*KMP_.*|` +
		`PYTHONPATH|PYTHONFAULTHANDLER|NCCL_PROFILER_PLUGIN)$`)
	all := maps.Clone(want.variables)
	maps.Copy(all, got.variables)
	for name := range all {
		if !unlike.MatchString(name) && got.variables[name] != want.variables[name] {
			t.Errorf("%s: got %q, want %q", name, got.variables[name], want.variables[name])
		}
	}
}

func TestDDPAlsoThroughARestart(t *testing.T) {
	t.Parallel()
	gorun, dir := testutil.Make(t, "bin/gorun"), t.TempDir()
	script := filepath.Join(testutil.Root(t), "test/torchrun/testdata/ddp.py")

	alone, _ := run(t, gorun, dir, script, "alone.pt")
	loss, found := strings.CutPrefix(strings.Join(alone, ""), "rank 0 from step 0: ")
	if !found {
		t.Fatalf("one rank printed %q", alone)
	}
	restarted, stderr := run(t, gorun, dir, "--nproc-per-node", "2", "--max-restarts", "1", "--log-dir", "logs", script,
		"restarted.pt", "4")
	want := []string{"rank 0 from step 4: " + loss, "rank 1 from step 4: " + loss}
	if !slices.Equal(restarted, want) {
		t.Errorf("got %q, want %q\n%s", restarted, want, stderr)
	}
	recorded, _ := filepath.Glob(filepath.Join(dir, "logs/none_*/attempt_0/1/error.json"))
	text, err := os.ReadFile(strings.Join(recorded, ""))
	if !bytes.Contains(text, []byte("planned failure at step 4")) {
		t.Errorf("rank 1's error file holds %q (%v)", text, err)
	}
}
