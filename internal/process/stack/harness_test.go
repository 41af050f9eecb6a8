package stack

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

const patience = 2 * time.Minute

func run(t testing.TB, command ...string) string {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", command, err, output, &stderr)
	}
	return string(output)
}

// compile builds testdata/waits.c in a folder that any user may enter.
func compile(t testing.TB, flags ...string) string {
	t.Helper()
	folder := t.TempDir()
	run(t, "chmod", "a+rx", folder, filepath.Dir(folder))
	program := filepath.Join(folder, "waits")
	gcc := testutil.Program(t, "gcc")
	run(t, append([]string{gcc, "-w", "-pthread", "-o", program, "testdata/waits.c"}, flags...)...)
	return program
}

// started is a command of the test's, which is killed with its process group when the test ends.
type started struct {
	pid    int
	output *bufio.Reader
}

func launch(t testing.TB, command ...string) started {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	output, input, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer input.Close()
	cmd.Stdout, cmd.Stderr = input, os.Stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
		output.Close()
	})
	_ = output.SetReadDeadline(time.Now().Add(patience))
	return started{cmd.Process.Pid, bufio.NewReader(output)}
}

// ready returns the pid of the next process that says that it is ready.
func (s started) ready(t testing.TB) (pid int) {
	t.Helper()
	line, _ := s.output.ReadString('\n')
	if _, err := fmt.Sscanf(line, "ready %d", &pid); err != nil {
		t.Fatalf("the program said %q: %v", line, err)
	}
	return pid
}

func start(t testing.TB, command ...string) int {
	t.Helper()
	return launch(t, command...).ready(t)
}

// at returns "file:line" for the line of a file in testdata that has the mark as its comment.
func at(t testing.TB, file, mark string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", file))
	if err != nil {
		t.Fatal(err)
	}
	found := regexp.MustCompile(`(?m) (#|//) ` + mark + `($|  #)`).FindIndex(text)
	if found == nil {
		t.Fatalf("%s has no line marked %s", file, mark)
	}
	return fmt.Sprintf("%s:%d", filepath.Base(file), 1+strings.Count(string(text[:found[0]]), "\n"))
}

func location(f Frame) string { return fmt.Sprintf("%s:%d", filepath.Base(f.File), f.Line) }

func placeOf(s Stack) string {
	place, _ := s.Place()
	return location(place)
}

// usersLines returns the locations of a stack's frames in the user's code.
func usersLines(s Stack) (lines []string) {
	for _, f := range s.Frames {
		if isUsers(f) {
			lines = append(lines, location(f))
		}
	}
	return lines
}

func look(pid int) Stack { return Capture(context.Background(), map[int]int{0: pid}, Options{})[0] }

func show(stacks ...Stack) string { return Format(Merge(stacks), true) }

// until captures again and again, since a program that is ready has yet to reach its place.
func until(t testing.TB, pids map[int]int, options Options, arrived func([]Stack) bool) []Stack {
	t.Helper()
	for deadline := time.Now().Add(patience / 2); ; time.Sleep(20 * time.Millisecond) {
		stacks := Capture(context.Background(), pids, options)
		if arrived(stacks) {
			return stacks
		}
		if time.Now().After(deadline) {
			t.Fatalf("the stacks are not the expected ones:\n%s", show(stacks...))
		}
	}
}

// reach returns a process's main stack once it is in a state at a place.
func reach(t testing.TB, pid int, state State, place string) Stack {
	t.Helper()
	return until(t, map[int]int{0: pid}, Options{}, func(stacks []Stack) bool {
		return stacks[0].State == state && placeOf(stacks[0]) == place && (state != Sleeping || settled(stacks[0]))
	})[0]
}

func settled(s Stack) bool { return s.Syscall != "" || s.Goroutine != 0 }

func await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience / 2); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func kill(t testing.TB, pid int, signal syscall.Signal) {
	t.Helper()
	if err := syscall.Kill(pid, signal); err != nil {
		t.Fatal(err)
	}
}
