package tracee

import "golang.org/x/sys/unix"

// The DWARF numbers of the frame pointer and the stack pointer, and how many registers unwinding uses.
const (
	FP           = 6
	SP           = 7
	NumRegisters = 17
)

var argumentRegisters = [6]uint64{5, 4, 1, 10, 8, 9}

var olderBlockingCalls = []blockingCall{
	{unix.SYS_PAUSE, "pause", true},
	{unix.SYS_POLL, "poll", true},
	{unix.SYS_SELECT, "select", true},
	{unix.SYS_EPOLL_WAIT, "epoll_wait", false},
	{unix.SYS_VFORK, "vfork", false},
}

func fromPtrace(r *unix.PtraceRegs) Registers {
	registers := Registers{PC: r.Rip}
	for number, value := range []uint64{
		r.Rax, r.Rdx, r.Rcx, r.Rbx, r.Rsi, r.Rdi, r.Rbp, r.Rsp, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15,
	} {
		registers.Set(uint64(number), value)
	}
	return registers
}

// undoInterruption makes the kernel repeat a call that the thread entered just as it was stopped, and that failed
// for it. With ERESTARTNOHAND the call still fails if a signal's handler runs.
func undoInterruption(tid int, r unix.PtraceRegs) {
	const erestartnohand = 514
	if int64(r.Orig_rax) < 0 || r.Orig_rax == unix.SYS_CLOSE || int64(r.Rax) != -int64(unix.EINTR) {
		return
	}
	r.Rax = 1<<64 - erestartnohand
	_ = unix.PtraceSetRegs(tid, &r) // fails only if the thread was killed
}
