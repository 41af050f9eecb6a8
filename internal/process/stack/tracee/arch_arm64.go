package tracee

import "golang.org/x/sys/unix"

// The DWARF numbers of the frame pointer and the stack pointer, and how many registers unwinding uses.
const (
	FP           = 29
	SP           = 31
	NumRegisters = 32
)

var argumentRegisters = [6]uint64{0, 1, 2, 3, 4, 5}

var olderBlockingCalls []blockingCall

func fromPtrace(r *unix.PtraceRegs) Registers {
	registers := Registers{PC: r.Pc}
	for number, value := range r.Regs {
		registers.Set(uint64(number), value)
	}
	registers.Set(SP, r.Sp)
	return registers
}

// undoInterruption can do nothing on arm64, where a call's result has replaced its first argument.
func undoInterruption(int, unix.PtraceRegs) {}
