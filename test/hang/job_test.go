// Package hang makes unchanged programs hang, and checks that gorun names the rank and the line.
//
// Its test binary also runs over NCCL, outside the repository: see test/gpu/checks/hang.sh.
package hang

import (
	"embed"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/process/stack"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/launcher/job"
)

var overNCCL = flag.Bool("nccl", false, "run TestNCCL, with the gorun and python3 that are on PATH")

//go:embed testdata
var testdata embed.FS

// loopback keeps the libraries' own traffic on this machine.
var loopback = []string{
	"GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1", "OMPI_MCA_btl_tcp_if_include=lo", "OMPI_MCA_btl=^ofi,openib",
	"UCX_NET_DEVICES=lo", "FI_TCP_IFACE=lo",
}

func gorun(t testing.TB) string {
	if *overNCCL {
		return testutil.Program(t, "gorun")
	}
	return testutil.GorunPath(t)
}

// layout returns the flags for three ranks. On two nodes, rank 1 has one to itself.
func layout(t testing.TB, nodes int) []string {
	if nodes == 1 {
		return []string{"-np", "3"}
	}
	return []string{"--rsh", testutil.FakeSSH(t), "-H", "a:2,b:2", "-np", "3", "--map-by", "node"}
}

// running is a job in a folder of its own, which holds testdata's files and gets the job's output and report.
type running struct {
	t       testing.TB
	dir, id string
	cmd     *exec.Cmd
	stdin   io.Writer
	ended   chan struct{}
	// heard counts the ranks' "ready" lines that have been dealt with.
	heard int
}

func start(t testing.TB, args ...string) *running {
	j := &running{t: t, dir: t.TempDir(), ended: make(chan struct{})}
	j.must(os.CopyFS(j.dir, testdata))
	output, err := os.Create(filepath.Join(j.dir, "output"))
	j.must(err)
	defer output.Close()
	j.cmd = exec.Command(gorun(t), append([]string{"--report", "report", "--grace", "2"}, args...)...)
	j.cmd.Dir, j.cmd.Env, j.cmd.Stdout, j.cmd.Stderr = j.dir, append(os.Environ(), loopback...), output, output
	j.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	j.stdin, err = j.cmd.StdinPipe()
	j.must(err)
	j.must(j.cmd.Start())
	go func() { _ = j.cmd.Wait(); close(j.ended) }()
	t.Cleanup(func() {
		_ = j.cmd.Process.Signal(syscall.SIGCONT)
		_ = j.cmd.Process.Signal(syscall.SIGTERM)
		<-j.ended
	})
	return j
}

func (j *running) must(err error) {
	j.t.Helper()
	if err != nil {
		j.t.Fatal(err)
	}
}

func (j *running) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(j.dir, name))
	return string(text)
}

// await polls until check finds nothing wrong, while the job runs.
func (j *running) await(check func() (wrong string)) {
	j.t.Helper()
	limit := time.After(testutil.Timeout / 2)
	for wrong := check(); wrong != ""; wrong = check() {
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-j.ended:
		case <-limit:
		}
		j.t.Fatalf("%s\nThe job printed:\n%s", wrong, j.read("output"))
	}
}

// ready returns the pids of the next ranks to say that they are ready.
func (j *running) ready(ranks int) (pids []int) {
	j.t.Helper()
	var lines [][]string
	j.await(func() string {
		lines = regexp.MustCompile(`ready (\w+) (\d+)\n`).FindAllStringSubmatch(j.read("output"), -1)
		if len(lines) < j.heard+ranks {
			return "the ranks are not ready"
		}
		return ""
	})
	for _, line := range lines[j.heard : j.heard+ranks] {
		pid, _ := strconv.Atoi(line[2])
		j.id, pids = line[1], append(pids, pid)
	}
	j.heard += ranks
	return pids
}

func (j *running) ask(subcommand string, flags ...string) testutil.Result {
	j.t.Helper()
	return testutil.Command{Dir: j.dir}.Run(j.t, append([]string{gorun(j.t), subcommand, j.id}, flags...)...)
}

func (j *running) stacks(flags ...string) []stack.Group {
	j.t.Helper()
	var found struct{ Stacks []stack.Group }
	j.must(json.Unmarshal([]byte(j.ask("stacks", append(flags, "--json")...).Want(0).Stdout), &found))
	return found.Stacks
}

// end waits for the job's end, checks its exit code and output, and returns its report and the stacks in that.
func (j *running) end(code int, patterns ...string) (report job.Result, stacks []stack.Group) {
	j.t.Helper()
	select {
	case <-j.ended:
	case <-time.After(testutil.Timeout):
		j.t.Fatalf("the job does not end:\n%s", j.read("output"))
	}
	output := j.read("output")
	missing := slices.DeleteFunc(patterns, func(p string) bool { return regexp.MustCompile(p).MatchString(output) })
	if got := testutil.ExitCode(j.cmd.ProcessState); got != code || len(missing) > 0 {
		j.t.Fatalf("exit code %d, want %d; no match for %q in:\n%s", got, code, missing, output)
	}
	j.t.Log(output[strings.LastIndex(output, "\ngorun: ")+1:])
	j.must(json.Unmarshal([]byte(j.read("report")), &report))
	if report.Stacks != nil {
		j.must(json.Unmarshal(report.Stacks, &stacks))
	}
	return report, stacks
}

// lineOf returns "FILE:LINE" for the line of a program whose comment has the name among its words.
func lineOf(file, name string) string {
	source, _ := testdata.ReadFile("testdata/" + file)
	at := regexp.MustCompile(`(?m)\S +(#|//)( \w+)* ` + name + `( \w+)*$`).FindIndex(source)
	return fmt.Sprintf("%s:%d", file, 1+strings.Count(string(source[:at[0]]), "\n"))
}

func placeOf(g stack.Group) string {
	if g.Place == nil {
		return ""
	}
	return fmt.Sprintf("%s:%d", filepath.Base(g.Place.File), g.Place.Line)
}
