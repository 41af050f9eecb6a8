package process

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Info is a process as /proc shows it.
type Info struct {
	PID, Parent, Group, Session int
	Name                        string
	// Dying is true once the process has begun to exit or to dump core.
	Dying bool
	// Forked is true until the process has executed a program of its own.
	Forked bool
	// Running is true unless it sleeps, is stopped or has ended.
	Running bool
	// Stopped is true while a signal, and not a debugger, has stopped it.
	Stopped bool

	ended            bool   // a zombie with no thread left
	handled, ignored uint64 // masks of signals
	born             time.Duration
	ticks            uint64 // of CPU time
}

// Age returns the time since the process was forked, to within 10 ms.
func (i Info) Age() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every kernel that runs Go has this clock
	return time.Duration(now.Nano()) - i.born
}

// Ignores reports whether the process ignores signal.
func (i Info) Ignores(signal syscall.Signal) bool { return i.ignored>>(signal-1)&1 == 1 }

// Handles reports whether the process has a handler for signal.
func (i Info) Handles(signal syscall.Signal) bool { return i.handled>>(signal-1)&1 == 1 }

// Signal signals the process, which may be gone by now.
func (i Info) Signal(signal syscall.Signal) { _ = syscall.Kill(i.PID, signal) }

// procIsOurs is false in a pid namespace that shows another's /proc, whose numbers would name the wrong processes.
var procIsOurs = sync.OnceValue(func() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
})

// Inspect describes a process, and reports whether it exists.
func Inspect(pid int) (Info, bool) {
	if !procIsOurs() {
		return Info{}, false
	}
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return Info{}, false
	}
	return parseStat(pid, stat)
}

// parseStat reads the fields of proc_pid_stat(5). The name may hold any byte.
func parseStat(pid int, stat []byte) (Info, bool) {
	const (
		// Fields are counted after the name.
		state, parent, group, session, flags                 = 0, 1, 2, 3, 6
		userTime, systemTime, threads, born, ignored, caught = 11, 12, 17, 19, 30, 31

		dying  = 0x4 | 0x8 | 0x200 // PF_EXITING, PF_POSTCOREDUMP, PF_DUMPCORE
		forked = 0x40              // PF_FORKNOEXEC
		tick   = 10 * time.Millisecond
	)
	open, end := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[end+1:]))
	if open < 0 || end < open || len(fields) <= caught {
		return Info{}, false
	}
	number := func(field int) uint64 {
		n, _ := strconv.ParseUint(fields[field], 10, 64) // the kernel wrote it
		return n
	}
	return Info{
		PID: pid, Parent: int(number(parent)), Group: int(number(group)), Name: string(stat[open+1 : end]),
		Session: int(number(session)), Running: fields[state] == "R" || fields[state] == "D",
		Dying: number(flags)&dying != 0, Forked: number(flags)&forked != 0, Stopped: fields[state] == "T",
		ended: fields[state] == "Z" && number(threads) <= 1, handled: number(caught), ignored: number(ignored),
		born: time.Duration(number(born)) * tick, ticks: number(userTime) + number(systemTime),
	}, true
}

// Descendants lists the live processes below this one, parents first. The
// children in spare are left out, with all that is below them.
func Descendants(spare ...int) []Info {
	switch {
	case !hasChildren():
		return nil
	case unix.Access("/proc/thread-self/children", unix.R_OK) == nil:
		return walk(listedChildren, spare)
	}
	return walk(scanChildren(), spare)
}

func walk(childrenOf func(pid int) []Info, spare []int) []Info {
	seen := map[int]bool{} // a process may move, or its pid be reused, during the walk
	for _, pid := range spare {
		seen[pid] = true
	}
	found := []Info{{PID: os.Getpid(), ended: true}}
	for i := 0; i < len(found); i++ {
		for _, child := range childrenOf(found[i].PID) {
			if !seen[child.PID] {
				seen[child.PID] = true
				found = append(found, child)
			}
		}
	}
	return slices.DeleteFunc(found, func(info Info) bool { return info.ended })
}

// hasChildren is a quick test that spares most launches a walk through /proc.
func hasChildren() bool {
	err := unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil)
	return !errors.Is(err, unix.ECHILD)
}

// listedChildren costs nothing for the machine's other processes, which may be thousands.
func listedChildren(pid int) []Info {
	var pids []string
	tasks := "/proc/" + strconv.Itoa(pid) + "/task/"
	for _, task := range folderNames(tasks) {
		list, _ := os.ReadFile(tasks + task + "/children") // the thread may have ended
		pids = append(pids, strings.Fields(string(list))...)
	}
	return inspectAll(pids)
}

// scanChildren reads every process once, and returns a look-up by parent.
func scanChildren() func(pid int) []Info {
	below := map[int][]Info{}
	for _, info := range inspectAll(folderNames("/proc")) {
		below[info.Parent] = append(below[info.Parent], info)
	}
	return func(pid int) []Info { return below[pid] }
}

func inspectAll(pids []string) []Info {
	var found []Info
	for _, text := range pids {
		if pid, err := strconv.Atoi(text); err == nil {
			if info, ok := Inspect(pid); ok {
				found = append(found, info)
			}
		}
	}
	return found
}

// folderNames returns as much of a folder as can be read.
func folderNames(path string) (names []string) {
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// Kill sends SIGKILL to each of all.
func Kill(all []Info) {
	for _, info := range all {
		info.Signal(syscall.SIGKILL)
	}
}

// Sweep kills the processes that Descendants lists until none is left. It
// returns those that outlast timeout, as in an uninterruptible sleep.
func Sweep(timeout time.Duration, spare ...int) []Info {
	deadline := time.Now().Add(timeout)
	// A process that forks and exits during a walk hides its child from that
	// walk, so only two empty walks in a row count.
	for pause, empty := time.Millisecond, 0; empty < 2; {
		left := Descendants(spare...)
		if len(left) == 0 {
			empty++
			continue
		}
		empty = 0
		Kill(left)
		if time.Now().After(deadline) {
			return left
		}
		time.Sleep(pause)
		pause = min(2*pause, 100*time.Millisecond)
	}
	return nil
}
