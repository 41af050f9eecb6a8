// Package script runs tests of the command line that are written for
// github.com/rogpeppe/go-internal/testscript.
package script

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

const timeLimit = 10 * time.Minute

// Run runs the scripts in dir with the given NAME=value pairs. They find gorun
// on PATH, the repository in $ROOT, a stand-in for ssh in $RSH, and one more command:
//
//	exits CODE PROGRAM [ARGS...]    like exec, but the program must exit with CODE
func Run(t *testing.T, dir string, environ ...string) {
	bin, root := filepath.Dir(testutil.Make(t, "bin/gorun")), testutil.Root(t)
	testscript.Run(t, testscript.Params{
		Dir: dir, Deadline: time.Now().Add(timeLimit),
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
		Setup: func(e *testscript.Env) error {
			e.Vars = append(e.Vars, environ...)
			e.Setenv("PATH", bin+string(os.PathListSeparator)+e.Getenv("PATH"))
			e.Setenv("ROOT", root)
			e.Setenv("RSH", filepath.Join(root, "test", "cluster", "testdata", "fake-ssh"))
			return nil
		},
	})
}

func exits(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: exits CODE PROGRAM [ARGS...]")
	}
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
