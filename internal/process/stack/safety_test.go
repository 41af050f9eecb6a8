package stack

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/process/stack/tracee"
	"github.com/gorun-hpc/gorun/internal/testutil"
)

const (
	agentVariable  = "STACK_TEST_AGENT"
	deleteVariable = "STACK_TEST_DELETE"
)

func agentCommand(condition string, command ...string) []string {
	agent := []string{"env", agentVariable + "=" + condition, os.Args[0], "-test.run=^TestAgent$", "--"}
	return append(agent, command...)
}

// asAgent has a process of its own start a command and read its stack, under the named condition.
func asAgent(t *testing.T, condition string, command ...string) (stack Stack) {
	t.Helper()
	agent := agentCommand(condition, command...)
	if condition == "capless" && os.Geteuid() == 0 {
		const drop = "--bounding-set=-sys_admin,-sys_ptrace,-checkpoint_restore"
		agent = slices.Insert(agent, 0, testutil.Program(t, "setpriv"), drop)
	}
	output := run(t, agent...)
	if err := json.NewDecoder(strings.NewReader(output)).Decode(&stack); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return stack
}

// TestAgent is the process that asAgent starts.
func TestAgent(t *testing.T) {
	condition := os.Getenv(agentVariable)
	if condition == "" {
		return
	}
	if condition == "nobody" && os.Geteuid() == 0 {
		if err := syscall.Setuid(65534); err != nil {
			t.Fatal(err)
		}
	}
	rank := launch(t, os.Args[slices.Index(os.Args, "--")+1:]...)
	rank.ready(t)
	if file := os.Getenv(deleteVariable); file != "" {
		run(t, "rm", file)
	}
	switch condition {
	case "seccomp":
		forbidPtrace(t)
	case "hold":
		_ = tracee.Stop(rank.pid, func(tracee.Registers) {
			fmt.Println("ready", rank.pid)
			select {}
		})
	case "reaper":
		go func() {
			for {
				_, _ = syscall.Wait4(-1, nil, 0, nil)
			}
		}()
		for range 200 {
			if stack := look(rank.pid); stack.Problem != "" || len(usersLines(stack)) == 0 {
				t.Fatal(show(stack))
			}
		}
	}
	stacks := until(t, map[int]int{0: rank.pid}, Options{}, func(stacks []Stack) bool {
		return settled(stacks[0]) || stacks[0].Problem != "" || condition == "reaper"
	})
	_ = json.NewEncoder(os.Stdout).Encode(stacks[0])
}

func forbidPtrace(t *testing.T) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_PTRACE, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})))
	if errno != 0 {
		t.Fatal(errno)
	}
}

// free reports whether a process is in a state, and has no tracer.
func free(pid int, state byte) func() bool {
	return func() bool {
		status, err := tracee.ReadStatus(pid)
		return err == nil && status.State == state && status.Tracer == 0
	}
}

func TestBlockedCallsAreNotEvenWoken(t *testing.T) {
	for _, optimisation := range []string{"-O0", "-O2"} {
		program := compile(t, "-g", optimisation)
		for _, how := range []string{"epoll", "recv", "write"} {
			pid := start(t, program, how)
			await(t, "it blocks", free(pid, 'S'))
			before, _ := tracee.ReadWait(pid)
			stack := look(pid)
			if after, _ := tracee.ReadWait(pid); after != before {
				t.Errorf("%s %s: the thread ran: %+v became %+v", optimisation, how, before, after)
			}
			want := []string{at(t, "waits.c", how), at(t, "waits.c", "outer"), at(t, "waits.c", "main")}
			if !slices.Equal(usersLines(stack), want) {
				t.Errorf("want %v:\n%s", want, show(stack))
			}
		}
	}
}

// The program exits if a call fails or a signal is lost.
func TestStopsLeaveNoTrace(t *testing.T) {
	program := compile(t, "-g")
	for _, how := range []string{"flicker", "signals"} {
		if how == "flicker" && runtime.GOARCH != "amd64" {
			continue
		}
		pid := start(t, program, how)
		for range 200 {
			if err := tracee.Stop(pid, func(tracee.Registers) {}); err != nil {
				t.Fatalf("%s: %s", how, tracee.Explain(pid, err))
			}
			time.Sleep(100 * time.Microsecond)
		}
		kill(t, pid, syscall.SIGKILL)
	}
}

func TestCallerMayReapMeanwhile(t *testing.T) {
	if stack := asAgent(t, "reaper", compile(t, "-g"), "signals"); stack.State != Running {
		t.Error(show(stack))
	}
}

func TestStoppedRankStaysStopped(t *testing.T) {
	pid := start(t, compile(t, "-g"), "spin")
	reach(t, pid, Running, at(t, "waits.c", "spin"))
	kill(t, pid, syscall.SIGSTOP)
	reach(t, pid, Stopped, at(t, "waits.c", "spin"))
	await(t, "it is stopped as before", free(pid, 'T'))
	kill(t, pid, syscall.SIGCONT)
	await(t, "it runs", free(pid, 'R'))
}

func TestRankOutlivesAKilledOrStuckReader(t *testing.T) {
	program := compile(t)
	for _, killed := range []bool{true, false} {
		agent := launch(t, agentCommand("hold", program, "spin")...)
		pid := agent.ready(t)
		if killed {
			kill(t, agent.pid, syscall.SIGKILL)
		}
		await(t, "it runs", free(pid, 'R'))
		kill(t, pid, syscall.SIGKILL)
	}
}

func TestUninterruptibleSleep(t *testing.T) {
	pid := start(t, compile(t, "-g"), "vfork")
	stack := reach(t, pid, Uninterruptible, at(t, "waits.c", "vfork"))
	if len(usersLines(stack)) != 3 || stack.Syscall == "" {
		t.Error(show(stack))
	}
	// A thread may also fall into it just as it is asked to stop.
	if err := tracee.Stop(pid, func(tracee.Registers) { t.Error("it stopped") }); err == nil {
		t.Error("want an error")
	}
	await(t, "it is let go", free(pid, 'D'))
}

func TestForbiddenTracingIsExplained(t *testing.T) {
	program := compile(t, "-g")
	stack := asAgent(t, "nobody", program, "sleep", "undumpable")
	if !strings.Contains(stack.Problem, "PR_SET_DUMPABLE") || stack.Name != "waits" {
		t.Error(show(stack))
	}
	if stack := asAgent(t, "seccomp", program, "spin"); !strings.Contains(stack.Problem, "seccomp") {
		t.Error(show(stack))
	}
	if stack := asAgent(t, "seccomp", program, "sleep"); stack.Problem != "" || len(usersLines(stack)) != 4 {
		t.Errorf("a sleeping thread needs no ptrace:\n%s", show(stack))
	}
}

func TestRankUnderADebugger(t *testing.T) {
	pid := start(t, compile(t, "-g"), "spin")
	reach(t, pid, Running, at(t, "waits.c", "spin"))
	_ = tracee.Stop(pid, func(tracee.Registers) {
		if stack := look(pid); stack.State != Traced || placeOf(stack) != at(t, "waits.c", "spin") {
			t.Error(show(stack))
		}
	})
}

func TestEveryRankGetsAnAnswer(t *testing.T) {
	ended := launch(t, "true")
	await(t, "it ends", free(ended.pid, 'Z'))
	if stack := look(ended.pid); stack.State != Exited {
		t.Error(show(stack))
	}
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	stacks := Capture(ctx, map[int]int{7: start(t, compile(t), "sleep")}, Options{})
	if len(stacks) != 1 || stacks[0].Rank != 7 || stacks[0].Name != "waits" || stacks[0].Problem == "" {
		t.Error(show(stacks...))
	}
}
