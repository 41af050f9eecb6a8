// Package mpi runs programs of four real MPI libraries under gorun.
package mpi

import (
	"flag"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/script"
)

// loopback keeps the libraries' own traffic on this machine.
var loopback = []string{
	"OMPI_MCA_btl_tcp_if_include=lo", "OMPI_MCA_btl=^ofi,openib", "OMPI_MCA_oob_tcp_if_include=lo",
	"UCX_NET_DEVICES=lo", "FI_TCP_IFACE=lo",
}

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // the scripts mostly wait
	m.Run()
}

func TestMPICH4(t *testing.T) { run(t, script.RunHalf, testutil.Program(t, "mpicc.mpich"), "mpich") }
func TestMPICH5(t *testing.T) { run(t, script.Run, testutil.Peer(t, "mpich5/bin/mpicc"), "mpich") }

func TestOpenMPI4(t *testing.T) {
	run(t, script.RunHalf, testutil.Program(t, "mpicc.openmpi"), "openmpi")
}
func TestOpenMPI5(t *testing.T) { run(t, script.Run, testutil.Peer(t, "ompi5/bin/mpicc"), "openmpi") }

// TestMPI4Py uses Debian's package, which loads Open MPI where gorun cannot see it.
func TestMPI4Py(t *testing.T) {
	const python = "/usr/bin/python3"
	if exec.Command(python, "-c", "import mpi4py").Run() != nil {
		testutil.Missing(t, "python3-mpi4py")
	}
	t.Parallel()
	buildPMIx(t)
	script.Run(t, "testdata/mpi4py", append(loopback, "PYTHON="+python)...)
}

func TestPorts(t *testing.T) {
	if exec.Command("unshare", "--net", "setpriv", "--reuid", "65534", "true").Run() != nil {
		testutil.Missing(t, "root, to act as another user and to make a network namespace")
	}
	t.Parallel()
	buildPMIx(t)
	script.Run(t, "testdata/ports")
}

func buildPMIx(t *testing.T) {
	if exec.Command("pkg-config", "--exists", "pmix").Run() != nil {
		testutil.Missing(t, "libpmix-dev")
	}
	testutil.Make(t, "bin/gorun-plugin-pmix")
}

// run gives the scripts for all libraries, and those in folder, the test program in $PROGRAM and the library's mpiexec
// in $LAUNCHER.
func run(t *testing.T, runScripts func(*testing.T, string, ...string), compiler, folder string) {
	t.Parallel()
	buildPMIx(t)
	program, launcher := compile(t, compiler, "program"), strings.Replace(compiler, "mpicc", "mpiexec", 1)
	for _, folder := range []string{"all", folder} {
		runScripts(t, filepath.Join("testdata", folder), append(loopback, "PROGRAM="+program, "LAUNCHER="+launcher)...)
	}
}

// compile builds one of the C files of testdata, and returns the program's path.
func compile(t *testing.T, compiler, name string) string {
	program := filepath.Join(t.TempDir(), name)
	libraries := filepath.Join(filepath.Dir(compiler), "..", "lib")
	testutil.Command{Dir: ".", Env: []string{"OMPI_CC=gcc", "MPICH_CC=gcc"}}.
		Run(t, compiler, "-Wall", "-Werror", "-Wl,-rpath,"+libraries, "-o", program, "testdata/"+name+".c").Want(0)
	return program
}
