package process

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

func shell(script string) Command {
	return Command{Path: "/bin/sh", Args: []string{"sh", "-c", script}}
}

// startWithOutput returns the child and its stdout.
func startWithOutput(t *testing.T, c Command) (*Process, *os.File) {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	t.Cleanup(func() { _ = reader.Close() })
	c.Files = []*os.File{1: writer}
	p, err := Start(c)
	if err != nil {
		t.Fatal(err)
	}
	return p, reader
}

func TestEveryExitReachesItsOwner(t *testing.T) {
	var running sync.WaitGroup
	for code := range 64 {
		running.Go(func() {
			script := "exit " + strconv.Itoa(code)
			if code%2 == 0 { // os/exec keeps its own children
				cmd := exec.Command("/bin/sh", "-c", script)
				_ = cmd.Run()
				if cmd.ProcessState.ExitCode() != code {
					t.Errorf("os/exec: %v, want status %d", cmd.ProcessState, code)
				}
				return
			}
			if p, err := Start(shell(script)); err != nil || p.Wait().Code() != code || p.Signal(syscall.SIGKILL) {
				t.Errorf("%s: wrong code, or error %v", script, err)
			}
		})
	}
	running.Wait()
}

func TestStartErrors(t *testing.T) {
	noProgram := filepath.Join(t.TempDir(), "text")
	if err := os.WriteFile(noProgram, []byte("text"), 0o755); err != nil {
		t.Fatal(err)
	}
	for want, c := range map[syscall.Errno]Command{
		syscall.ENOENT:  {Path: "/no/such/program"},
		syscall.ENOTDIR: {Path: "/bin/sh", Dir: noProgram},
		syscall.EACCES:  {Path: "/etc/passwd"},
		syscall.ENOEXEC: {Path: noProgram},
		syscall.EINVAL:  {Path: "/bin/sh", Args: []string{"a\x00b"}},
	} {
		if _, err := Start(c); !errors.Is(err, want) {
			t.Errorf("%+v: got %v, want %v", c, err, want)
		}
	}
}

func TestAChildGetsWhatItsCommandSays(t *testing.T) {
	c := shell(`pwd; echo "$X"; readlink /proc/$$/fd/0; [ "$(cut -d' ' -f6 /proc/$$/stat)" = $$ ] && echo leader`)
	c.Dir, c.Env = "/usr", []string{"X=a b", "PATH=" + os.Getenv("PATH")}
	_, out := startWithOutput(t, c)
	if text, _ := io.ReadAll(out); string(text) != "/usr\na b\n/dev/null\nleader\n" {
		t.Errorf("got %q", text)
	}
}

func TestAffinityIsLentToOneChild(t *testing.T) {
	allowed := func(cpus []int) string {
		c := shell("grep Cpus_allowed_list /proc/self/status | cut -f2")
		c.CPUs = cpus
		_, out := startWithOutput(t, c)
		text, _ := io.ReadAll(out)
		return strings.TrimSpace(string(text))
	}
	before := allowed(nil)
	first := strings.FieldsFunc(before, func(r rune) bool { return r == '-' || r == ',' })[0]
	cpu, _ := strconv.Atoi(first)
	if bound, after := allowed([]int{cpu}), allowed(nil); bound != first || after != before {
		t.Errorf("masks %s, %s, %s; want the second to be %s", before, bound, after, first)
	}
}

func TestSweepFindsDaemonsAndSpares(t *testing.T) {
	if err := Adopt(); err != nil {
		t.Fatal(err)
	}
	for _, listed := range []bool{true, false} {
		spared, _ := startWithOutput(t, shell("exec sleep 600"))
		parent, out := startWithOutput(t, shell("setsid sh -c 'sleep 600 & echo $!; wait' &"))
		line, _ := bufio.NewReader(out).ReadString('\n')
		parent.Wait()
		all := Descendants()
		if !listed {
			all = walk(scanChildren(), nil)
		}
		if !slices.ContainsFunc(all, func(i Info) bool { return strconv.Itoa(i.PID)+"\n" == line }) {
			t.Errorf("listed %v: process %q is not among %v", listed, line, all)
		}
		Sweep(time.Minute, spared.PID)
		if len(Descendants()) != 1 || !spared.SignalGroup(syscall.SIGTERM) {
			t.Errorf("listed %v: the sweep left %v", listed, Descendants())
		}
		if how := spared.Wait().String(); how != "was killed by SIGTERM" {
			t.Errorf("the spared child %s", how)
		}
	}
}

func TestParseStatWithAwkwardName(t *testing.T) {
	const stat = "9 (a) R (b) S 4 5 5 0 -1 4 0 0 0 0 0 0 0 0 20 0 1 0 100 0 0 0 0 0 0 0 0 0 0 2 512 0"
	info, ok := parseStat(9, []byte(stat))
	if !ok || info.Name != "a) R (b" || info.Parent != 4 || info.Group != 5 || !info.Dying ||
		!info.Ignores(syscall.SIGINT) || !info.Handles(syscall.SIGUSR1) || info.Handles(syscall.SIGTERM) {
		t.Errorf("got %+v", info)
	}
}
