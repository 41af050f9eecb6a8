// Package cluster tests jobs on several nodes. Each function test_NAME in a
// script of testdata is one case; testdata/prelude.bash has what they share.
//
// Most cases need the bed (test/bed/bed), so the test binary starts itself again inside it.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
)

const (
	bed = "../bed/bed"
	// Nodes n1 to n3 are for all; each case that cuts a cable has one of the rest to itself.
	nodes = "7"
	// missingStatus is how a case says that a peer is missing. Its output names the peer.
	missingStatus = 77
	caseTimeout   = 2 * time.Minute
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
	os.Exit(m.Run())
}

func TestLogin(t *testing.T)      { runCases(t, "login.bash") }
func TestSSH(t *testing.T)        { runInBed(t, "ssh.bash") }
func TestSlurm(t *testing.T)      { runInBed(t, "slurm.bash") }
func TestSchedulers(t *testing.T) { runInBed(t, "schedulers.bash") }
func TestRendezvous(t *testing.T) { runInBed(t, "rendezvous.bash") }
func TestElastic(t *testing.T)    { runInBed(t, "elastic.bash") }

func TestPrograms(t *testing.T) {
	needBed(t)
	testutil.Make(t, "build/opsuite")
	runCases(t, "programs.bash")
}

func TestMPI(t *testing.T) {
	needBed(t)
	if exec.Command("pkg-config", "pmix").Run() == nil {
		testutil.Make(t, "bin/gorun-plugin-pmix")
	}
	runCases(t, "mpi.bash")
}

// TestVendors runs on test doubles of the vendors' libraries.
func TestVendors(t *testing.T) {
	needBed(t)
	for _, target := range []string{"build/opsuite", "bin/gorun-plugin-nccl", "bin/gorun-plugin-hccl"} {
		testutil.Make(t, target)
	}
	variable := func(name, vendor string) string {
		return name + "=" + strings.Join(fakevendor.Environ(t, fakevendor.Config{Vendor: vendor, Devices: 2}), "\n")
	}
	runCases(t, "vendors.bash", variable("NVIDIA_DOUBLE", discover.NVIDIA), variable("ASCEND_DOUBLE", discover.Ascend))
}

func needBed(t *testing.T) {
	if lacking != "" {
		testutil.Missing(t, lacking)
	}
}

func runInBed(t *testing.T, script string) {
	needBed(t)
	runCases(t, script)
}

var (
	caseName = regexp.MustCompile(`(?m)^test_(\w+)\(\)`)
	lastPort atomic.Int32
	// Cases mostly wait, so more of them run at once than go test's -parallel would allow.
	turns = make(chan struct{}, 6)
)

func runCases(t *testing.T, script string, environ ...string) {
	bin := filepath.Dir(testutil.Make(t, "bin/gorun"))
	data := filepath.Join(testutil.Root(t), "test", "cluster", "testdata")
	text, err := os.ReadFile(filepath.Join(data, script))
	if err != nil {
		t.Fatal(err)
	}
	environ = append(environ, "PATH="+bin+":"+os.Getenv("PATH"), "DATA="+data, "ROOT="+testutil.Root(t))
	t.Parallel()
	names := caseName.FindAllStringSubmatch(string(text), -1)
	done := make(chan struct{})
	for _, name := range names {
		go func() {
			defer func() { done <- struct{}{} }()
			turns <- struct{}{}
			defer func() { <-turns }()
			t.Run(name[1], func(t *testing.T) { runCase(t, script, name[1], environ) })
		}()
	}
	for range names {
		<-done
	}
}

func runCase(t *testing.T, script, name string, environ []string) {
	dir := t.TempDir()
	if lacking == "" { // outside /tmp, which some cases hide
		var err error
		if dir, err = os.MkdirTemp(filepath.Join(os.Getenv("BED"), "shared"), name); err != nil {
			t.Fatal(err)
		}
	}
	// A file, unlike a pipe, is not held open by what a failed case leaves running.
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()

	ctx, cancel := context.WithTimeout(t.Context(), caseTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-c", `source "$DATA/prelude.bash"; source "$DATA/$0"; "test_$1"`, script, name)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	cmd.Env = append(append(cmd.Environ(), environ...), "PORT="+strconv.Itoa(10000+int(lastPort.Add(1))))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	err = cmd.Run()

	output, _ := os.ReadFile(log.Name())
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == missingStatus {
		testutil.Missing(t, strings.TrimSpace(string(output)))
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
