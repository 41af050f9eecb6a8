// Package tracee reads a running thread from outside: its state, its registers and its memory.
//
// A thread ID serves wherever a process ID does, since /proc has a folder for each.
package tracee

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Status is what /proc tells anyone about a thread. Reading it takes no lock that a stuck thread may hold.
type Status struct {
	ID       int
	InnerID  int // the ID in the thread's own PID namespace
	Parent   int
	Tracer   int
	Name     string
	State    byte // as ps shows it: R, S, D, T, t, Z
	Resident int  // KiB
	switches int
}

// Ended reports whether the thread has exited.
func (s Status) Ended() bool { return s.State == 'Z' || s.State == 'X' }

// Path returns the path of one of a thread's files in /proc.
func Path(tid int, name string) string { return "/proc/" + strconv.Itoa(tid) + "/" + name }

// ownPath is like [Path], for a file whose form in the process's folder sums over all threads, which is slow.
func ownPath(tid int, name string) string { return Path(tid, "task/"+strconv.Itoa(tid)+"/"+name) }

// ReadStatus fails if the thread is gone.
func ReadStatus(tid int) (Status, error) {
	text, err := os.ReadFile(ownPath(tid, "status"))
	if err != nil {
		return Status{}, err
	}
	status := Status{ID: tid, InnerID: tid}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":\t")
		switch key {
		case "Name":
			status.Name = value
		case "State":
			status.State = value[0]
		case "PPid":
			status.Parent = lastNumber(value)
		case "TracerPid":
			status.Tracer = lastNumber(value)
		case "NSpid":
			status.InnerID = lastNumber(value)
		case "VmRSS":
			status.Resident = lastNumber(strings.TrimSuffix(value, " kB"))
		case "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches":
			status.switches += lastNumber(value)
		}
	}
	return status, nil
}

func lastNumber(text string) int {
	number, _ := strconv.Atoi(text[strings.LastIndexAny(text, " \t")+1:])
	return number
}

// Threads returns the living threads of a process, the main thread first.
func Threads(pid int) []Status {
	threads := list(Path(pid, "task"))
	if main := slices.IndexFunc(threads, func(s Status) bool { return s.ID == pid }); main > 0 {
		threads[0], threads[main] = threads[main], threads[0]
	}
	return slices.DeleteFunc(threads, Status.Ended)
}

// Children returns every living process of the machine, by its parent.
func Children() map[int][]Status {
	children := map[int][]Status{}
	for _, process := range list("/proc") {
		if !process.Ended() {
			children[process.Parent] = append(children[process.Parent], process)
		}
	}
	return children
}

func list(folder string) []Status {
	entries, _ := os.ReadDir(folder) // what has gone has no threads
	var found []Status
	for _, entry := range entries {
		id, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if status, err := ReadStatus(id); err == nil {
			found = append(found, status)
		}
	}
	slices.SortFunc(found, func(a, b Status) int { return a.ID - b.ID })
	return found
}

// Wchan returns the kernel function in which a thread sleeps, or "".
func Wchan(tid int) string {
	name, _ := os.ReadFile(Path(tid, "wchan"))
	if string(name) == "0" {
		return ""
	}
	return string(name)
}

// Wait tells where a thread has entered the kernel. Two equal values mean that it did not run between them.
type Wait struct {
	Running   bool // then nothing else is known
	Call      Call
	SP, PC    uint64
	State     byte
	arguments [6]uint64
	switches  int
}

// ReadWait does not disturb the thread, but needs the right to trace it.
func ReadWait(tid int) (Wait, error) {
	text, err := os.ReadFile(Path(tid, "syscall"))
	if err != nil {
		return Wait{}, err
	}
	fields := strings.Fields(string(text))
	if len(fields) < 3 {
		return Wait{Running: true, Call: noCall}, nil
	}
	status, err := ReadStatus(tid)
	if err != nil {
		return Wait{}, err
	}
	wait := Wait{State: status.State, switches: status.switches}
	for i, argument := range fields[1:min(len(fields)-2, 7)] {
		wait.arguments[i], _ = strconv.ParseUint(argument, 0, 64)
	}
	_, err = fmt.Sscan(fields[0]+" "+strings.Join(fields[len(fields)-2:], " "), &wait.Call, &wait.SP, &wait.PC)
	return wait, err
}

// Registers returns the few registers that /proc gives.
func (w Wait) Registers() Registers {
	registers := Registers{PC: w.PC}
	registers.Set(SP, w.SP)
	if w.Call != noCall {
		for i, number := range argumentRegisters { // vfork keeps its return address in one
			registers.Set(number, w.arguments[i])
		}
	}
	return registers
}

// SafeToStop reports whether [Stop] would work, and leave no trace in the system call's result.
func (w Wait) SafeToStop() bool {
	return w.State == 'T' || w.State == 'S' && w.Call.describe().resumes
}
