// Package launch tests the running of jobs, with real processes and terminals.
package launch

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

// deadline bounds every wait. Ranks that stand for a hang sleep far longer.
const deadline = 4 * time.Minute

// markVariable is set to a test's folder, and so marks every process that the test has caused.
const markVariable = "LAUNCH_TEST"

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the scripts mostly wait; the command line still overrides this
	testscript.Main(m, map[string]func(){"blame": blame})
}

// TestScripts runs testdata/*.txtar. Beside testscript's own commands they have:
//
//	start [-pty] PROGRAM ARGS   start it, writing to the files out and err; on a terminal, all to out
//	ends CODE                   wait for it; sets stdout and stderr
//	run CODE PROGRAM ARGS       both
//	send SIGNAL [PIDFILE]       signal it, or the process in the file
//	type TEXT                   type on its terminal, with Go's escapes
//	resize ROWS COLUMNS         resize its terminal
//	await PATTERN FILE...       wait until each file matches
//	state LETTERS PIDFILE...    wait until each process is in one of these states
//	gone                        wait until no process of the script is left
//	pause DURATION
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

func runScripts(t *testing.T, dir string, variables ...string) {
	t.Parallel()
	bin := filepath.Dir(testutil.Make(t, "bin/gorun"))
	testscript.Run(t, testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, variables...)
			env.Setenv("PATH", bin+":"+env.Getenv("PATH"))
			env.Setenv("SSH", filepath.Join(testutil.Root(t), "test/launch/testdata/rsh"))
			env.Setenv("PARK", `echo $$ > pid.$RANK; exec sleep 600`)
			env.Setenv(markVariable, env.WorkDir)
			env.Values[commandKey{}] = &command{}
			env.Defer(func() {
				for _, pid := range marked(env.WorkDir) {
					_ = syscall.Kill(pid, syscall.SIGKILL)
				}
			})
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"start": step((*command).start), "ends": step((*command).ends), "run": step((*command).run),
			"send": step((*command).send), "type": step((*command).typeText), "resize": step((*command).resize),
			"await": step(await), "state": step(state), "gone": step(gone), "pause": step(pause),
		},
	})
}

// command is the one that a script has started last.
type command struct {
	process  *os.Process
	terminal *os.File
	code     chan int
}

type commandKey struct{}

func step(do func(*command, *testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated {
			ts.Fatalf("this command cannot be negated")
		}
		do(ts.Value(commandKey{}).(*command), ts, args)
	}
}

func (c *command) start(ts *testscript.TestScript, args []string) {
	onTerminal := args[0] == "-pty"
	if onTerminal {
		args = args[1:]
	}
	// env finds the program on the script's PATH.
	cmd := exec.Command("/usr/bin/env", args...)
	cmd.Dir = ts.MkAbs(".")
	for _, name := range []string{"PATH", "HOME", "TMPDIR", "SSH", "PARK", "PYTHON", markVariable} {
		cmd.Env = append(cmd.Env, name+"="+ts.Getenv(name))
	}
	out, err := os.Create(ts.MkAbs("out"))
	ts.Check(err)
	stderr, err := os.Create(ts.MkAbs("err"))
	ts.Check(err)
	ts.Defer(func() { _, _ = out.Close(), stderr.Close() })

	copied := make(chan struct{})
	if onTerminal {
		terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 30, Cols: 200})
		ts.Check(err)
		ts.Defer(func() { _ = terminal.Close() })
		c.terminal = terminal
		go func() { _, _ = io.Copy(out, terminal); close(copied) }() // ends with EIO
	} else {
		cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = out, stderr, &syscall.SysProcAttr{Setpgid: true}
		ts.Check(cmd.Start())
		close(copied)
	}
	code := make(chan int, 1)
	c.process, c.code = cmd.Process, code
	ts.Check(os.WriteFile(ts.MkAbs("started"), []byte(strconv.Itoa(cmd.Process.Pid)), 0o666))
	go func() {
		_ = cmd.Wait()
		<-copied
		code <- shellCode(cmd.ProcessState)
	}()
}

func shellCode(state *os.ProcessState) int {
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

func (c *command) ends(ts *testscript.TestScript, args []string) {
	got := "none within " + deadline.String()
	select {
	case code := <-c.code:
		got = strconv.Itoa(code)
	case <-time.After(deadline):
	}
	_, _ = io.WriteString(ts.Stdout(), ts.ReadFile("out"))
	_, _ = io.WriteString(ts.Stderr(), ts.ReadFile("err"))
	if got != args[0] {
		ts.Fatalf("exit code: %s, want %s", got, args[0])
	}
}

func (c *command) run(ts *testscript.TestScript, args []string) {
	c.start(ts, args[1:])
	c.ends(ts, args)
}

func (c *command) send(ts *testscript.TestScript, args []string) {
	pid := c.process.Pid
	if len(args) > 1 {
		pid = readPID(ts, args[1])
	}
	ts.Check(syscall.Kill(pid, unix.SignalNum("SIG"+args[0])))
}

func (c *command) typeText(ts *testscript.TestScript, args []string) {
	text, err := strconv.Unquote(`"` + strings.ReplaceAll(args[0], `"`, `\"`) + `"`)
	ts.Check(err)
	_, err = c.terminal.WriteString(text)
	ts.Check(err)
}

func (c *command) resize(ts *testscript.TestScript, args []string) {
	rows, rowsErr := strconv.Atoi(args[0])
	columns, columnsErr := strconv.Atoi(args[1])
	ts.Check(errors.Join(rowsErr, columnsErr, pty.Setsize(c.terminal, &pty.Winsize{Rows: uint16(rows), Cols: uint16(columns)})))
}

func readPID(ts *testscript.TestScript, file string) int {
	pid, err := strconv.Atoi(strings.TrimSpace(ts.ReadFile(file)))
	ts.Check(err)
	return pid
}

// eventually reports whether holds became true within the deadline.
func eventually(holds func() bool) bool {
	for end := time.Now().Add(deadline); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

func awaitMatch(ts *testscript.TestScript, pattern *regexp.Regexp, path string) {
	var text []byte
	if !eventually(func() bool { text, _ = os.ReadFile(path); return pattern.Match(text) }) {
		ts.Fatalf("%s never matched %q; it holds %q\nstderr: %s", path, pattern, text, ts.ReadFile("err"))
	}
}

func await(_ *command, ts *testscript.TestScript, args []string) {
	pattern, err := regexp.Compile("(?m)" + args[0])
	ts.Check(err)
	for _, file := range args[1:] {
		awaitMatch(ts, pattern, ts.MkAbs(file))
	}
}

func state(_ *command, ts *testscript.TestScript, args []string) {
	for _, file := range args[1:] {
		awaitMatch(ts, regexp.MustCompile(`State:\s+[`+args[0]+`]`), "/proc/"+strconv.Itoa(readPID(ts, file))+"/status")
	}
}

func gone(_ *command, ts *testscript.TestScript, _ []string) {
	mark := ts.Getenv(markVariable)
	if !eventually(func() bool { return len(marked(mark)) == 0 }) {
		ts.Fatalf("processes %v are left", marked(mark))
	}
}

func pause(_ *command, ts *testscript.TestScript, args []string) {
	duration, err := time.ParseDuration(args[0])
	ts.Check(err)
	time.Sleep(duration)
}

// marked lists the live processes whose environment has the mark.
func marked(mark string) []int {
	var pids []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			environ, _ := os.ReadFile("/proc/" + entry.Name() + "/environ")
			if bytes.Contains(environ, []byte(markVariable+"="+mark+"\x00")) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}
