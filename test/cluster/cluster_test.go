// Package cluster tests jobs on several nodes. Each function test_NAME in a
// script of testdata is one case; testdata/prelude.bash has what they share.
//
// Most cases need the bed (test/bed/bed), so the test binary starts itself again inside it.
package cluster

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
	"github.com/gorun-hpc/gorun/internal/testutil/script"
)

const (
	bed = "../bed/bed"
	// Nodes n1 to n3 are for all; each case that cuts a cable has one of the rest to itself.
	nodes = "18"
)

// lacking is why there is no bed, if there is none.
var lacking string

func TestMain(m *testing.M) {
	if os.Getenv("BED") == "" {
		output, err := exec.Command(bed, "--check").Output()
		if err == nil {
			err = syscall.Exec(bed, append([]string{bed, "--nodes", nodes}, os.Args...), os.Environ())
		}
		lacking = fmt.Sprintf("the test bed (%v; it needs %s)", err, strings.TrimSpace(string(output)))
	}
	_ = flag.Set("test.parallel", "8") // the cases mostly wait
	os.Exit(m.Run())
}

func TestLogin(t *testing.T)      { runCases(t, "login.bash") }
func TestSSH(t *testing.T)        { runInBed(t, "ssh.bash") }
func TestSlurm(t *testing.T)      { runInBed(t, "slurm.bash") }
func TestSchedulers(t *testing.T) { runInBed(t, "schedulers.bash") }
func TestRendezvous(t *testing.T) { runInBed(t, "rendezvous.bash") }
func TestElastic(t *testing.T)    { runInBed(t, "elastic.bash") }
func TestPlacement(t *testing.T)  { runInBed(t, "placement.bash") }
func TestPreload(t *testing.T)    { runInBed(t, "preload.bash") }
func TestSpares(t *testing.T)     { runInBed(t, "spares.bash") }

func TestBlips(t *testing.T) {
	needBed(t)
	testutil.Make(t, "build/opsuite")
	runCases(t, "blips.bash")
}

func TestTree(t *testing.T) {
	needBed(t)
	testutil.Make(t, "build/opsuite")
	runCases(t, "tree.bash")
}

func TestLongCut(t *testing.T) {
	if !testutil.Long() {
		t.Skip("make test-long runs it")
	}
	needBed(t)
	makePMIx(t)
	runCases(t, "longcut.bash")
}

func TestPrograms(t *testing.T) {
	needBed(t)
	testutil.Make(t, "build/opsuite")
	runCases(t, "programs.bash")
}

func TestMPI(t *testing.T) {
	needBed(t)
	makePMIx(t)
	runCases(t, "mpi.bash")
}

func makePMIx(t *testing.T) {
	if exec.Command("pkg-config", "pmix").Run() == nil {
		testutil.Make(t, "bin/gorun-plugin-pmix")
	}
}

// TestVendors runs on test doubles of the vendors' libraries.
func TestVendors(t *testing.T) {
	needBed(t)
	for _, target := range []string{"build/opsuite", "bin/gorun-plugin-nccl", "bin/gorun-plugin-hccl"} {
		testutil.Make(t, target)
	}
	variable := func(name, vendor string) string {
		environ := fakevendor.Environ(t, fakevendor.Config{Vendor: vendor, Devices: 2})
		return name + "=" + strings.Join(environ, "\n")
	}
	runCases(t, "vendors.bash", variable("NVIDIA_DOUBLE", discover.NVIDIA), variable("ASCEND_DOUBLE", discover.Ascend))
}

func needBed(t *testing.T) {
	if lacking != "" {
		testutil.Missing(t, lacking)
	}
}

func runInBed(t *testing.T, file string) {
	needBed(t)
	runCases(t, file)
}

// runCases gives the cases testdata in $DATA.
func runCases(t *testing.T, file string, environ ...string) {
	t.Parallel()
	data := filepath.Join(testutil.Root(t), "test", "cluster", "testdata")
	work := t.TempDir()
	if lacking == "" {
		work = filepath.Join(os.Getenv("BED"), "shared") // outside /tmp, which some cases hide
	}
	prelude := filepath.Join(data, "prelude.bash")
	script.RunBash(t, prelude, filepath.Join(data, file), work, append(environ, "DATA="+data)...)
}
