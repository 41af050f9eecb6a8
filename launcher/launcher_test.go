package launcher_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// TestMain puts gorun on PATH, where the examples expect it.
func TestMain(m *testing.M) {
	if os.Getenv("GORUN_TEST_PREBUILT") == "" {
		build := exec.Command("flock", "../Makefile", "make", "-C", "..", "bin/gorun")
		if said, err := build.CombinedOutput(); err != nil {
			log.Fatalf("%v\n%s", err, said)
		}
	}
	bin, err := filepath.Abs("../bin")
	if err := errors.Join(err, os.Setenv("PATH", bin+":"+os.Getenv("PATH"))); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantExit(t *testing.T, err error, code int) *launcher.ExitError {
	t.Helper()
	failure, ok := errors.AsType[*launcher.ExitError](err)
	if !ok || failure.Code != code {
		t.Fatalf("got %v, want an ExitError with code %d", err, code)
	}
	return failure
}

// startShell starts one rank, and returns its lines of output.
func startShell(ctx context.Context, script string) (*launcher.Running, func() string) {
	output, sink := io.Pipe()
	j := launcher.Command(1, "sh", "-c", script)
	j.Stdout = sink
	lines := bufio.NewReader(output)
	return must(j.Start(ctx)), func() string { return strings.TrimSpace(must(lines.ReadString('\n'))) }
}

func TestAnotherModuleRunsJobsAndKeepsItsOwnState(t *testing.T) {
	root, dir := testutil.Root(t), t.TempDir()
	const module = "github.com/gorun-hpc/gorun"
	goMod := strings.Replace(string(must(os.ReadFile(root+"/go.mod"))), module, "example.com/embedder", 1) +
		fmt.Sprintf("require %s v0.0.0\nreplace %[1]s => %q\n", module, root)
	must(0, errors.Join(
		os.CopyFS(dir, os.DirFS("testdata/embedder")), os.WriteFile(dir+"/go.mod", []byte(goMod), 0o666),
		os.WriteFile(dir+"/go.sum", must(os.ReadFile(root+"/go.sum")), 0o666)))
	command := testutil.Command{Dir: dir, Env: []string{"GOPROXY=off", "CGO_ENABLED=0"}}
	command.Run(t, "go", "build", ".").Want(0)
	command.Run(t, "env", "--default-signal=HUP", dir+"/embedder", testutil.GorunPath(t), testutil.FakeSSH(t)).Want(
		128+int(syscall.SIGHUP), `^the rank's umask: 0027
own signal: terminated
job: 9 1 b stopped
own children: exit status 5 and signal: hangup
subreaper: 0, umask: 27
$`)
}

func TestJobsRunAtOnceAndLeakNoDescriptor(t *testing.T) {
	meeting, ssh := t.TempDir(), testutil.FakeSSH(t)
	t.Chdir(t.TempDir()) // where the stand-in for ssh records its logins
	round := func(round int) {
		var jobs sync.WaitGroup
		for i, hosts := range [][]job.Host{nil, nil, {{Name: "a"}, {Name: "b"}}, {{Name: "localhost"}, {Name: "b"}}} {
			jobs.Go(func() {
				// Each job waits until all four run.
				j := launcher.Command(2, "sh", "-c", `[ $RANK = 1 ] || exit 0; touch "$0/$NAME"
					until [ $(ls "$0" | wc -l) = $1 ]; do sleep 0.05; done; echo $NAME $(pwd) $(cat); echo and >&2`,
					meeting, fmt.Sprint(4*round))
				j.Spec.Nodes.Hosts, j.Spec.Nodes.Rsh, j.Spec.Output.Stdin = hosts, ssh, 1
				name := fmt.Sprint("job", round, i)
				j.Env, j.Dir, j.Timeout = append(os.Environ(), "NAME="+name), t.TempDir(), testutil.Timeout
				var out bytes.Buffer
				j.Stdin, j.Stdout, j.Stderr = strings.NewReader(name), &out, &out
				_, err := j.Run(t.Context())
				if want := fmt.Sprintf("%s %s %[1]s\nand\n", name, j.Dir); err != nil || out.String() != want {
					t.Errorf("got %q and %v, want %q", &out, err, want)
				}
			})
		}
		jobs.Wait()
	}
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a finalizer would hide a leak
	open := func() int { return len(must(os.ReadDir("/proc/self/fd"))) }
	round(1) // the runtime opens some for good
	before := open()
	round(2)
	for deadline := time.Now().Add(10 * time.Second); open() > before; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d descriptors are open, and %d were before", open(), before)
		}
	}
}

func TestTheResultIsTheReport(t *testing.T) {
	j := &launcher.Job{Dir: t.TempDir()} // with a zero Spec
	j.Spec.Programs = []job.Program{{Ranks: 1, Args: []string{"sh", "-c", "echo why >&2; exit 3"}}}
	j.Spec.Output.Report, j.Spec.Failure.MaxRestarts = "report.json", 1
	result, err := j.Run(t.Context())
	failure := wantExit(t, err, 3)
	if failure.Rank != 0 || failure.Host != must(os.Hostname()) || !strings.Contains(err.Error(), "| why") {
		t.Errorf("got %+v", *failure)
	}
	var report bytes.Buffer
	must(0, json.Compact(&report, must(os.ReadFile(j.Dir+"/report.json"))))
	if got := string(must(json.Marshal(result))); got != report.String() || result.Restarts != 1 {
		t.Errorf("the result is\n%s\nand the report\n%s", got, &report)
	}
}

func TestPlanStartsNoRank(t *testing.T) {
	j := launcher.Command(3, "touch", "ran")
	j.Dir, j.Spec.Nodes.Hosts = t.TempDir(), []job.Host{{Name: "a", Slots: 2}, {Name: "b", Slots: 2}}
	plan := must(j.Plan(t.Context()))
	if !slices.Equal(plan.Hosts, []string{"a", "a", "b"}) || !strings.Contains(plan.String(), "touch ran") {
		t.Errorf("got hosts %v in\n%v", plan.Hosts, plan)
	}
	if files := must(os.ReadDir(j.Dir)); len(files) > 0 {
		t.Errorf("it left %v", files)
	}
}

func TestSignalsReachTheJob(t *testing.T) {
	running, line := startShell(t.Context(),
		`trap "echo usr1" USR1; trap "" TERM; sleep 600 & echo $$; while :; do wait; done`)
	pid := line()
	must(0, running.Signal(syscall.SIGTSTP))
	for !bytes.Contains(must(os.ReadFile("/proc/"+pid+"/stat")), []byte(") T ")) {
		time.Sleep(10 * time.Millisecond)
	}
	must(0, errors.Join(running.Signal(syscall.SIGCONT), running.Signal(syscall.SIGUSR1)))
	if got := line(); got != "usr1" {
		t.Errorf("the rank said %q", got)
	}
	must(0, running.Signal(os.Kill))
	result, err := running.Wait()
	if failure := wantExit(t, err, 137); !failure.Interrupted || result.Ranks[0].Outcome != job.RankKilled {
		t.Errorf("got %+v and %+v", *failure, result.Ranks)
	}
	if err := running.Signal(os.Interrupt); !errors.Is(err, os.ErrProcessDone) {
		t.Errorf("a signal after the end gave %v", err)
	}
}

func TestCancellingEndsASuspendedJob(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	running, line := startShell(ctx, "echo up; exec sleep 600")
	line()
	must(0, running.Signal(syscall.SIGTSTP))
	cancel()
	_, err := running.Wait()
	if failure := wantExit(t, err, job.ExitInternal); !errors.Is(err, context.Canceled) || failure.Rank != -1 {
		t.Errorf("got %+v", *failure)
	}
}

func TestAStreamThatFailsFailsTheJob(t *testing.T) {
	broken := errors.New("broken")
	reader, writer := io.Pipe()
	reader.CloseWithError(broken)
	reading, writing := launcher.Command(1, "cat"), launcher.Command(1, "echo")
	reading.Stdin, writing.Stdout = iotest.ErrReader(broken), writer
	for _, j := range []*launcher.Job{reading, writing} {
		if _, err := j.Run(t.Context()); !errors.Is(err, broken) {
			t.Errorf("%v gave %v", j.Spec.Programs[0].Args, err)
		}
	}
}

func TestAJobThatCannotStartSaysWhy(t *testing.T) {
	valid := launcher.Command(1, "true").Spec
	for want, j := range map[string]*launcher.Job{
		"no program":    {},
		"no Args":       {Spec: job.Spec{Programs: []job.Program{{}}}},
		"have -1 ranks": launcher.Command(-1, "true"),
		"Job.Gorun":     {Spec: valid, Gorun: "/no/gorun"},
		"no-such-thing": launcher.Command(1, "no-such-thing"),
	} {
		if _, err := j.Run(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
