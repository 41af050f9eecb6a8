package procs

import (
	"bytes"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Info is a process as /proc shows it.
type Info struct {
	PID, Parent, Group int
	Name               string
	// Dying is true once the process has begun to exit or to dump core.
	Dying bool

	ended   bool   // a zombie with no thread left
	handled uint64 // the mask of caught signals
}

// Handles reports whether the process has a handler for signal.
func (i Info) Handles(signal syscall.Signal) bool { return i.handled>>(signal-1)&1 == 1 }

// Signal signals the process, which may be gone by now.
func (i Info) Signal(signal syscall.Signal) { _ = syscall.Kill(i.PID, signal) }

// Inspect describes a process, and reports whether it exists.
func Inspect(pid int) (Info, bool) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return Info{}, false
	}
	return parseStat(pid, stat)
}

// parseStat reads the fields of proc_pid_stat(5). The name may hold any byte.
func parseStat(pid int, stat []byte) (Info, bool) {
	const (
		state, parent, group, flags, threads, caught = 0, 1, 2, 6, 17, 31 // counted after the name
		exiting, dumping                             = 0x4, 0x200         // PF_EXITING, PF_DUMPCORE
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
		Dying: number(flags)&(exiting|dumping) != 0,
		ended: fields[state] == "Z" && number(threads) <= 1, handled: number(caught),
	}, true
}

// Descendants lists the live processes below this one, parents first. The
// children in spare are left out, with all that is below them.
func Descendants(spare ...int) []Info {
	if !hasChildren() {
		return nil
	}
	var names []string
	if dir, err := os.Open("/proc"); err == nil {
		names, _ = dir.Readdirnames(0) // a part of the list is still of use
		_ = dir.Close()
	}
	below := map[int][]Info{}
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil && !slices.Contains(spare, pid) {
			if info, ok := Inspect(pid); ok {
				below[info.Parent] = append(below[info.Parent], info)
			}
		}
	}
	found := below[os.Getpid()]
	for i := 0; i < len(found); i++ {
		found = append(found, below[found[i].PID]...)
		delete(below, found[i].PID) // a pid reused during the walk could make a cycle
	}
	return slices.DeleteFunc(found, func(info Info) bool { return info.ended })
}

// Childless reports whether this process has no child at all. After [ReapAll]
// it then has no descendant either, which a walk through /proc cannot prove.
func Childless() bool { return !hasChildren() }

// Sweep kills the processes that Descendants lists until none is left. It
// returns those that outlast patience, as in an uninterruptible sleep.
func Sweep(patience time.Duration, spare ...int) []Info {
	deadline := time.Now().Add(patience)
	// A process that forks and exits during a walk hides its child from that
	// walk, so only two empty walks in a row count.
	for pause, empty := time.Millisecond, 0; empty < 2; {
		left := Descendants(spare...)
		if len(left) == 0 {
			empty++
			continue
		}
		empty = 0
		for _, info := range left {
			info.Signal(syscall.SIGKILL)
		}
		if time.Now().After(deadline) {
			return left
		}
		time.Sleep(pause)
		pause = min(2*pause, 100*time.Millisecond)
	}
	return nil
}
