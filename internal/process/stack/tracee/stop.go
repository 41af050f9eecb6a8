package tracee

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Registers holds those of a thread's registers that are known, by their DWARF numbers.
type Registers struct {
	PC     uint64
	values [NumRegisters]uint64
	known  uint64
}

// Get returns a register, and whether it is known.
func (r *Registers) Get(number uint64) (uint64, bool) {
	if number >= NumRegisters || r.known>>number&1 == 0 {
		return 0, false
	}
	return r.values[number], true
}

// Set ignores registers that unwinding does not use.
func (r *Registers) Set(number, value uint64) {
	if number < NumRegisters {
		r.values[number] = value
		r.known |= 1 << number
	}
}

// Unset makes a register unknown.
func (r *Registers) Unset(number uint64) { r.known &^= 1 << number }

// SP returns the stack pointer.
func (r *Registers) SP() uint64 { return r.values[SP] }

// stopLimit bounds both the wait for a thread to stop and the time for which it is held.
const stopLimit = 2 * time.Second

// Stop holds one thread still while it calls look with its registers. The thread goes on when look returns,
// after [stopLimit] if look blocks, or when this process dies; one that was stopped by a signal stays stopped.
//
// It sends no signal and makes no wait call. A wait call elsewhere in this process may report the thread as stopped,
// and must ignore that.
func Stop(tid int, look func(Registers)) error {
	stopped, failed := make(chan Registers), make(chan error, 1)
	looked := make(chan struct{})
	onDoomedThread(func() { failed <- hold(tid, stopped, looked) })
	select {
	case registers := <-stopped:
		func() {
			defer close(looked)
			look(registers)
		}()
		return <-failed
	case err := <-failed:
		return err
	}
}

// onDoomedThread starts work on a thread that ends with it. Only the tracer's end lets go of a tracee
// that never stopped.
func onDoomedThread(work func()) {
	locked := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() { // Go never ends the main thread, so keep the next try off it
			onDoomedThread(work)
			runtime.UnlockOSThread()
			close(locked)
			return
		}
		close(locked)
		work()
	}()
	<-locked
}

func hold(tid int, stopped chan<- Registers, looked <-chan struct{}) error {
	if err := unix.PtraceSeize(tid); err != nil {
		return err
	}
	if err := unix.PtraceInterrupt(tid); err != nil {
		return err
	}
	var raw unix.PtraceRegs
	start := time.Now()
	for unix.PtraceGetRegs(tid, &raw) != nil { // it fails until the thread has stopped
		if time.Since(start) > stopLimit {
			return fmt.Errorf("the thread did not leave the kernel within %v", stopLimit)
		}
		time.Sleep(min(50*time.Microsecond+time.Since(start)/4, 5*time.Millisecond))
	}

	var cause unix.Siginfo
	_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETSIGINFO, uintptr(tid), 0,
		uintptr(unsafe.Pointer(&cause)), 0, 0)
	var signal uintptr
	if cause.Code>>8 != unix.PTRACE_EVENT_STOP {
		signal = uintptr(cause.Signo) // a signal came first, and is delivered only if it is handed back
	} else if cause.Signo == int32(unix.SIGTRAP) {
		undoInterruption(tid, raw)
	}
	// Detaching fails only if the thread was killed.
	defer func() { _, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(tid), 0, signal, 0, 0) }()

	stopped <- fromPtrace(&raw)
	select {
	case <-looked:
		return nil
	case <-time.After(stopLimit):
		return fmt.Errorf("the thread ran on, as its stack was not read within %v", stopLimit)
	}
}

// Explain turns an error of this package into a sentence with its cause and remedy.
func Explain(tid int, err error) string {
	status, gone := ReadStatus(tid)
	if gone != nil || status.Ended() {
		return "it has exited"
	}
	if !errors.Is(err, fs.ErrPermission) {
		return err.Error()
	}
	scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope") // absent without Yama
	// The kernel gives a process's files to root when it is not dumpable.
	info, err := os.Stat(Path(tid, "mem"))
	foreign := err == nil && int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid()
	return "tracing is forbidden: " + refusal(strings.TrimSpace(string(scope)), status.Tracer != 0, foreign)
}

func refusal(yamaScope string, traced, foreign bool) string {
	switch {
	case yamaScope == "3":
		return "kernel.yama.ptrace_scope is 3; an administrator can set it to 1, with a reboot"
	case yamaScope == "2":
		return "kernel.yama.ptrace_scope is 2; an administrator can set it to 1 with sysctl"
	case traced:
		return "a debugger or profiler is attached; ask it, or detach it"
	case foreign:
		return "the process is another user's, is setuid, has capabilities or has turned PR_SET_DUMPABLE off; " +
			"run it without those, or give gorun CAP_SYS_PTRACE"
	default:
		return "a seccomp filter or a security module refuses ptrace; start a container with --cap-add SYS_PTRACE"
	}
}
