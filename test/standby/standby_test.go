// Package standby tests --warm-restart.
package standby

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/script"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the scripts mostly wait
	os.Exit(m.Run())
}

// drill lets the scripts import the module of that name.
func drill(t *testing.T) string {
	return "PYTHONPATH=" + filepath.Join(testutil.Root(t), "test", "standby", "testdata")
}

func run(t *testing.T, scripts, peer string) {
	python := testutil.Peer(t, peer+"/bin/python")
	script.Run(t, scripts, "PYTHON="+python, "PYTHON_EXEC="+python, "PYTHON_BIN="+filepath.Dir(python),
		drill(t), "GLOO_SOCKET_IFNAME=lo")
}

func TestPython(t *testing.T) {
	t.Parallel()
	for i, version := range []string{"3.14", "3.10", "3.11", "3.12", "3.13", "3.14t"} {
		if testutil.Sampled(6, i) {
			t.Run(version, func(t *testing.T) {
				t.Parallel()
				run(t, "testdata/any", "python"+version)
			})
		}
	}
}

func TestNodes(t *testing.T) {
	t.Parallel()
	if !testutil.Long() {
		t.Skip("it needs three surveys of the machine to agree, so it needs GORUN_TEST_LONG")
	}
	run(t, "testdata/nodes", "python3.14")
}

func TestTorch(t *testing.T) {
	t.Parallel()
	if !testutil.Long() {
		t.Skip("it imports torch many times, so it needs GORUN_TEST_LONG")
	}
	run(t, "testdata/torch", "torch")
}

func TestMPI(t *testing.T) {
	t.Parallel()
	if (testutil.Command{}).Run(t, "sh", "-c", "/usr/bin/python3 -c 'import mpi4py'").Code != 0 {
		testutil.Missing(t, "mpi4py")
	}
	plugins := filepath.Dir(testutil.Make(t, "bin/gorun-plugin-pmix"))
	script.Run(t, "testdata/mpi", drill(t), "GORUN_PLUGIN_PATH="+plugins)
}
