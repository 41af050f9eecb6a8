package plugins_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/internal/testutil"
)

// training is a long job of two ranks, and the process of each rank's plugin.
type training struct {
	gorun   *exec.Cmd
	output  *bufio.Reader
	plugins [2]int
}

// startTraining returns when the ranks have done their first step.
func startTraining(t *testing.T, backend string) *training {
	testutil.Make(t, "bin/gorun-plugin-shm")
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	j := &training{gorun: exec.CommandContext(ctx, testutil.Make(t, "bin/gorun"), "-np", "2", "--backend", backend,
		"--placement", "plugin",
		testutil.Make(t, "bin/examples/train"), "-steps", "1000000000")}
	j.gorun.Env = append(os.Environ(), withToy(t)...)
	printed, err := j.gorun.StdoutPipe()
	j.gorun.Stderr = j.gorun.Stdout
	if err == nil {
		err = j.gorun.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	j.output = bufio.NewReader(printed)
	if line, err := j.output.ReadString('\n'); !strings.Contains(line, "loss") {
		t.Fatalf("the job began with %q, %v", line, err)
	}
	below := map[int]bool{j.gorun.Process.Pid: true}
	for _, p := range process.Descendants() {
		below[p.PID] = below[p.PID] || below[p.Parent]
		if below[p.PID] && strings.HasPrefix(p.Name, "gorun-plugin") {
			environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.PID))
			j.plugins[strings.Count(string(environ), "\x00GORUN_RANK=1\x00")] = p.PID
		}
	}
	if j.plugins[0] == 0 || j.plugins[1] == 0 {
		t.Fatalf("found the plugins %v", j.plugins)
	}
	return j
}

// end waits for gorun, and for its plugins to be gone. It checks the exit code and the rest of the output.
func (j *training) end(t *testing.T, code int, patterns ...string) {
	rest, _ := io.ReadAll(j.output)
	_ = j.gorun.Wait() // the status is checked below
	for _, pid := range j.plugins {
		for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
			if info, exists := process.Inspect(pid); !exists || info.Dying {
				break
			} else if time.Since(start) > time.Minute {
				t.Fatalf("plugin %d outlives its job", pid)
			}
		}
	}
	if got := testutil.ExitCode(j.gorun.ProcessState); got != code {
		t.Errorf("exit code %d, want %d:\n%s", got, code, rest)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).Match(rest) {
			t.Errorf("no match for %s in:\n%s", pattern, rest)
		}
	}
}

func TestALostPluginEndsTheJobAndIsNamed(t *testing.T) {
	t.Parallel()
	causes := map[syscall.Signal]string{syscall.SIGKILL: "was killed by SIGKILL", syscall.SIGSTOP: "is frozen"}
	for _, backend := range []string{"shm", "toy"} {
		for signal, cause := range causes {
			t.Run(backend+" "+process.SignalName(signal), func(t *testing.T) {
				t.Parallel()
				j := startTraining(t, backend)
				if err := syscall.Kill(j.plugins[1], signal); err != nil {
					t.Fatal(err)
				}
				named := fmt.Sprintf(`rank 1 \(.*\): its %s plugin \(pid %d\) %s`, backend, j.plugins[1], cause)
				j.end(t, 1, named, `gorun: rank 1 `)
			})
		}
	}
}

func TestNoPluginOutlivesAKilledGorun(t *testing.T) {
	t.Parallel()
	j := startTraining(t, "toy")
	if err := syscall.Kill(j.plugins[0], syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	if err := j.gorun.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	j.end(t, 128+9)
}

func TestAPluginThatNeverOpensIsNamed(t *testing.T) {
	t.Parallel()
	environ := []string{"GORUN_PLUGIN_PATH=" + filepath.Dir(testutil.Make(t, "build/broken/gorun-plugin-broken"))}
	// On a loaded machine the short limit may strike before Open is called, which shows nothing.
	var r testutil.Result
	for range 4 {
		r = gorun(t, environ, "-np", "2", "--backend", "broken", "--backend-opt", "fault=open",
			"env", "GORUN_PLUGIN_TIMEOUT=800ms", testutil.Make(t, "bin/examples/allreduce"))
		if !strings.Contains(r.Output(), "800ms") {
			break
		}
	}
	r.Want(1, `rank 1\b.*gorun-plugin-broken .*no answer within 8s`)
}
