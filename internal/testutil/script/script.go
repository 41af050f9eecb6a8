// Package script runs the tests of the command line: scripts for
// github.com/rogpeppe/go-internal/testscript, and functions in bash.
//
// Both find gorun on PATH, the repository in $ROOT and a stand-in for ssh in $RSH. Under go test -race
// that gorun has the race detector, and a report from any of its processes fails the test.
package script

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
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
//	exits CODE PROGRAM ARGS     like exec, but the program must exit with CODE
//	start [-pty] PROGRAM ARGS   start it in a process group of its own, with the script's first variables,
//	                            writing to the files out and err; on a terminal, all to out
//	ends CODE                   wait for it; sets stdout and stderr
//	run CODE PROGRAM ARGS       both
//	send SIGNAL [PIDFILE]       signal it, or the process in the file
//	type TEXT                   type on its terminal, with Go's escapes
//	resize ROWS COLUMNS         resize its terminal
//	await PATTERN FILE...       wait until each file matches
//	state LETTERS PIDFILE...    wait until each process is in one of these states
//	gone                        wait until no process of the script is left
//	pause DURATION
//
// The condition [race] holds under the race detector, which takes memory of its own.
func Run(t *testing.T, dir string, environ ...string) {
	testutil.GorunPath(t) // a failed build is reported once
	testscript.Run(t, testscript.Params{
		Dir: dir, Cmds: commands, Deadline: time.Now().Add(15 * time.Minute),
		Condition: func(name string) (bool, error) {
			if name != "race" {
				return false, fmt.Errorf("unknown condition %q", name)
			}
			return testutil.Race, nil
		},
		Setup: func(e *testscript.Env) error {
			e.Vars = append(e.Vars, environ...)
			e.Vars = append(e.Vars, setUp(e.T().(testing.TB), e.WorkDir, t.TempDir(), e.Getenv("PATH"))...)
			e.Values[commandKey{}] = &command{environ: slices.Clone(e.Vars)}
			return nil
		},
	})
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
