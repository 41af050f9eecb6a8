package testutil

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Timeout ends a program or a wait that hangs. It is no measure of speed.
const Timeout = 4 * time.Minute

// GorunPath builds gorun and returns its path. Under go test -race, that gorun has the race detector.
func GorunPath(t testing.TB) string {
	t.Helper()
	if Race {
		return Make(t, "build/race/bin/gorun")
	}
	return Make(t, "bin/gorun")
}

// WatchRaces returns the NAME=value pair under which a program with the race detector writes
// its reports to dir. A report there fails the test when it ends.
func WatchRaces(t testing.TB, dir string) string {
	prefix := filepath.Join(dir, ".race")
	t.Cleanup(func() {
		reports, _ := filepath.Glob(prefix + ".*")
		for _, path := range reports {
			report, _ := os.ReadFile(path)
			t.Errorf("process %s reported:\n%s", filepath.Ext(path)[1:], report)
		}
	})
	return "GORACE=atexit_sleep_ms=0 log_path='" + prefix + "'"
}

// Command says where a test runs programs. The zero value uses an empty folder and the test's own variables.
type Command struct {
	Dir string
	// Env holds NAME=value pairs that are added to the test's, or with OnlyEnv replace them.
	Env     []string
	OnlyEnv bool
}

// Result is how a program ended.
type Result struct {
	Stdout, Stderr string
	// Code is the exit code as a shell gives it.
	Code int

	t    testing.TB
	args []string
}

// Gorun is [Command.Run] for [GorunPath].
func (c Command) Gorun(t testing.TB, args ...string) Result {
	t.Helper()
	return c.Run(t, append([]string{GorunPath(t)}, args...)...)
}

// Run runs a program without a terminal. It fails the test if the program does not start,
// hangs, has a data race, or breaks a rule that a double of package fakevendor checks.
func (c Command) Run(t testing.TB, args ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Timeout)
	defer cancel()
	cmd, logs := exec.CommandContext(ctx, args[0], args[1:]...), t.TempDir()
	cmd.Dir = c.Dir
	if c.Dir == "" {
		cmd.Dir = t.TempDir()
	}
	if !c.OnlyEnv {
		cmd.Env = cmd.Environ()
	}
	if Race {
		cmd.Env = append(cmd.Env, WatchRaces(t, logs))
	}
	cmd.Env = append(cmd.Env, c.Env...)
	// Files, unlike pipes, are not held open by what the program leaves running.
	stdout, stderr := create(t, logs, "stdout"), create(t, logs, "stderr")
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = stdout, stderr, &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	err := cmd.Run()
	r := Result{Stdout: readAndClose(t, stdout), Stderr: readAndClose(t, stderr), t: t, args: args}
	if cmd.ProcessState == nil || ctx.Err() != nil || strings.Contains(r.Output(), "test double:") {
		t.Fatalf("%q: %v, %v\n%s", args, err, ctx.Err(), r.Output())
	}
	r.Code = ExitCode(cmd.ProcessState)
	return r
}

func create(t testing.TB, dir, name string) *os.File {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func readAndClose(t testing.TB, file *os.File) string {
	defer file.Close()
	text, err := os.ReadFile(file.Name())
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// ExitCode returns a process's exit code as a shell gives it.
func ExitCode(state *os.ProcessState) int {
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

// Output returns stdout and then stderr.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// Want fails the test unless the program exited with code and its output matches each regular expression.
func (r Result) Want(code int, patterns ...string) Result {
	r.t.Helper()
	if r.Code != code {
		r.t.Fatalf("%q exited with %d, want %d:\n%s", r.args, r.Code, code, r.Output())
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(r.Output()) {
			r.t.Errorf("%q printed no match for %s:\n%s", r.args, pattern, r.Output())
		}
	}
	return r
}
