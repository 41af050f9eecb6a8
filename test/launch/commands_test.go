package launch

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"
	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/script"
)

// commands are those that these scripts have beside package launch's:
//
//	start [-pty] PROGRAM ARGS   start it in a process group of its own, with the script's first variables,
//	                            writing to the files out and err; on a terminal, all to out
//	ends CODE                   wait for it; sets stdout and stderr
//	run CODE PROGRAM ARGS       both
//	send SIGNAL [PIDFILE]       signal it, or the process in the file
//	type TEXT                   type on its terminal, with Go's escapes
//	resize ROWS COLUMNS         resize its terminal
//	await PATTERN FILE...       wait until each file matches
//	state LETTERS PIDFILE...    wait until each process is in one of these states
//	pause DURATION
var commands = map[string]func(*testscript.TestScript, bool, []string){
	"start": step((*command).start), "ends": step((*command).ends), "run": step((*command).run),
	"send": step((*command).send), "type": step((*command).typeText), "resize": step((*command).resize),
	"await": step(await), "state": step(state), "pause": step(pause),
}

// command is the one that a script has started last.
type command struct {
	environ  []string
	process  *os.Process
	terminal *os.File
	code     chan int
}

type commandKey struct{}

func step(do func(*command, *testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return script.Step(func(ts *testscript.TestScript, args []string) {
		do(ts.Value(commandKey{}).(*command), ts, args)
	})
}

func (c *command) start(ts *testscript.TestScript, args []string) {
	onTerminal := args[0] == "-pty"
	if onTerminal {
		args = args[1:]
	}
	// env finds the program on the script's PATH.
	cmd := exec.Command("/usr/bin/env", args...)
	cmd.Dir = ts.MkAbs(".")
	cmd.Env = c.environ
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
		code <- testutil.ExitCode(cmd.ProcessState)
	}()
}

func (c *command) ends(ts *testscript.TestScript, args []string) {
	got := "none within " + testutil.Timeout.String()
	select {
	case code := <-c.code:
		got = strconv.Itoa(code)
	case <-time.After(testutil.Timeout):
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
	ts.Check(errors.Join(rowsErr, columnsErr))
	ts.Check(pty.Setsize(c.terminal, &pty.Winsize{Rows: uint16(rows), Cols: uint16(columns)}))
}

func readPID(ts *testscript.TestScript, file string) int {
	pid, err := strconv.Atoi(strings.TrimSpace(ts.ReadFile(file)))
	ts.Check(err)
	return pid
}

func awaitMatch(ts *testscript.TestScript, pattern *regexp.Regexp, path string) {
	var text []byte
	if !script.Eventually(func() bool { text, _ = os.ReadFile(path); return pattern.Match(text) }) {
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
		status := "/proc/" + strconv.Itoa(readPID(ts, file)) + "/status"
		awaitMatch(ts, regexp.MustCompile(`State:\s+[`+args[0]+`]`), status)
	}
}

func pause(_ *command, ts *testscript.TestScript, args []string) {
	duration, err := time.ParseDuration(args[0])
	ts.Check(err)
	time.Sleep(duration)
}
