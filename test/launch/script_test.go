// Package launch tests the running of jobs, with real processes and terminals.
package launch

import (
	"flag"
	"maps"
	"slices"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/script"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the scripts mostly wait; the command line still overrides this
	testscript.Main(m, map[string]func(){"blame": blame})
}

func TestScripts(t *testing.T) { runScripts(t, "testdata") }

// TestTorch runs the scripts that need PyTorch.
func TestTorch(t *testing.T) {
	runScripts(t, "testdata/torch", "PYTHON="+testutil.Peer(t, "torch/bin/python"))
}

// TestDebuggers runs the scripts that need Python and gdb.
func TestDebuggers(t *testing.T) {
	testutil.Program(t, "gdb")
	runScripts(t, "testdata/debuggers", "PYTHON="+testutil.Program(t, "python3"))
}

// runScripts gives the scripts $PARK, a rank that records its process ID and hangs.
func runScripts(t *testing.T, dir string, environ ...string) {
	t.Parallel()
	params := script.Params(t, dir, append(environ, `PARK=echo $$ > pid.$RANK; exec sleep 600`)...)
	maps.Copy(params.Cmds, commands)
	setUp := params.Setup
	params.Setup = func(e *testscript.Env) error {
		err := setUp(e)
		e.Values[commandKey{}] = &command{environ: slices.Clone(e.Vars)}
		return err
	}
	testscript.Run(t, params)
}
