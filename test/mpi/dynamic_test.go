package mpi

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/script"
)

// Debian's MPICH 4 has no dynamic processes, and the ports of MPICH 5 do not fit the addresses of UCX.
func TestDynamicMPICH5(t *testing.T) {
	runDynamic(t, testutil.Peer(t, "mpich5/bin/mpicc"), []string{"spawn", "connect"},
		[]string{"session", "failure", "supervised"}, "MPIR_CVAR_CH4_NETMOD=ofi", "FI_PROVIDER=tcp")
}

// Open MPI 4 has no sessions.
func TestDynamicOpenMPI4(t *testing.T) {
	runDynamic(t, testutil.Program(t, "mpicc.openmpi"), []string{"failure", "supervised"}, []string{"spawn", "connect"})
}

func TestDynamicOpenMPI5(t *testing.T) {
	runDynamic(t, testutil.Peer(t, "ompi5/bin/mpicc"), []string{"spawn", "connect", "session"},
		[]string{"failure", "supervised"})
}

// TestSpawnRequests speaks PMI from a shell.
func TestSpawnRequests(t *testing.T) {
	t.Parallel()
	script.Run(t, "testdata/requests")
}

// runDynamic runs the named scripts of testdata/dynamic, and in long tests also the further ones.
func runDynamic(t *testing.T, compiler string, names, further []string, environ ...string) {
	t.Parallel()
	buildPMIx(t)
	environ = append(append(environ, loopback...), "PROGRAM="+compile(t, compiler, "dynamic"))
	params := script.Params(t, "", environ...)
	if testutil.Long() {
		names = append(names, further...)
	}
	for _, name := range names {
		params.Files = append(params.Files, "testdata/dynamic/"+name+".txtar")
	}
	testscript.Run(t, params)
}
