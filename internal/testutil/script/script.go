// Package script runs the tests of the command line: scripts for
// github.com/rogpeppe/go-internal/testscript, and functions in bash.
//
// Both find gorun on PATH, the repository in $ROOT and a stand-in for ssh in $RSH. Under go test -race
// that gorun has the race detector, and a report from any of its processes fails the test. As that is slow,
// only every other script runs then, unless tests are [testutil.Long].
package script

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

// MarkVariable is set to a script's folder, and so marks every process that the script has caused.
const MarkVariable = "SCRIPT_MARK"

// Run runs the scripts in dir with the given NAME=value pairs. Beside testscript's own commands they have:
//
//	exits CODE PROGRAM ARGS   like exec, but the program must exit with CODE
//	gone                      wait until no process of the script is left
//
// The condition [race] holds under the race detector, which takes memory of its own.
func Run(t *testing.T, dir string, environ ...string) { testscript.Run(t, Params(t, dir, environ...)) }

// RunHalf is [Run] for scripts that also run with other settings, so that every other one will do.
func RunHalf(t *testing.T, dir string, environ ...string) {
	params := Params(t, dir, environ...)
	params.Files = sample(params.Files, true)
	testscript.Run(t, params)
}

func sample[T any](cases []T, halve bool) (chosen []T) {
	for i, c := range cases {
		if !halve || testutil.Sampled(2, i) {
			chosen = append(chosen, c)
		}
	}
	return chosen
}

// Params returns what [Run] runs, for a package that adds commands of its own.
func Params(t *testing.T, dir string, environ ...string) testscript.Params {
	testutil.GorunPath(t)                                    // a failed build is reported once
	files, _ := filepath.Glob(filepath.Join(dir, "*.txtar")) // testscript reports that there is none
	return testscript.Params{
		Files: sample(files, testutil.Race), Deadline: time.Now().Add(15 * time.Minute),
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": Step(exits), "gone": Step(gone)},
		Condition: func(name string) (bool, error) {
			if name != "race" {
				return false, fmt.Errorf("unknown condition %q", name)
			}
			return testutil.Race, nil
		},
		Setup: func(e *testscript.Env) error {
			e.Vars = append(e.Vars, environ...)
			e.Vars = append(e.Vars, setUp(e.T().(testing.TB), e.WorkDir, t.TempDir(), e.Getenv("PATH"))...)
			return nil
		},
	}
}

// setUp returns the variables of a script that works in dir. When the test ends, it kills what
// the script has left running, and looks for race reports in the folder logs.
func setUp(t testing.TB, dir, logs, path string) []string {
	races := testutil.WatchRaces(t, logs)
	t.Cleanup(func() {
		for _, pid := range Marked(dir) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	return []string{
		"PATH=" + filepath.Dir(testutil.GorunPath(t)) + ":" + path,
		"ROOT=" + testutil.Root(t), "RSH=" + testutil.FakeSSH(t), MarkVariable + "=" + dir, races,
	}
}

// Marked lists the live processes whose environment has the mark.
func Marked(mark string) []int {
	var pids []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			environ, _ := os.ReadFile("/proc/" + entry.Name() + "/environ")
			if bytes.Contains(environ, []byte(MarkVariable+"="+mark+"\x00")) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// Step makes a command that cannot be negated.
func Step(do func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated {
			ts.Fatalf("this command cannot be negated")
		}
		do(ts, args)
	}
}

// Eventually reports whether holds became true within the timeout.
func Eventually(holds func() bool) bool {
	for end := time.Now().Add(testutil.Timeout); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

func gone(ts *testscript.TestScript, _ []string) {
	mark := ts.Getenv(MarkVariable)
	if !Eventually(func() bool { return len(Marked(mark)) == 0 }) {
		ts.Fatalf("processes %v are left", Marked(mark))
	}
}

func exits(ts *testscript.TestScript, args []string) {
	code, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}
