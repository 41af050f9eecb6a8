package native

import (
	"bytes"

	"github.com/gorun-hpc/gorun/internal/process/stack/tracee"
)

const (
	hasLinkRegister = false
	linkRegister    = 0
	addressMask     = 1<<64 - 1
)

// signalContextOffset leads from the stack pointer at a handler's entry to its ucontext_t.
const signalContextOffset = 8

// interrupted returns the frame that a ucontext_t has saved.
func (p *Process) interrupted(context uint64) (c cursor) {
	const rbp, rsp, rip = 120, 160, 168
	c.PC = p.Memory.Word(context + rip)
	c.Set(tracee.SP, p.Memory.Word(context+rsp))
	c.Set(tracee.FP, p.Memory.Word(context+rbp))
	return c
}

// followsCall reports whether the bytes before an address can be a call instruction.
func (p *Process) followsCall(address uint64) bool {
	code := p.Memory.Bytes(address-7, 7)
	if code == nil {
		return false
	}
	for i := range 6 {
		if code[i] == 0xff && code[i+1]>>3&7 == 2 { // call *operand
			return true
		}
	}
	return code[2] == 0xe8
}

// callTarget returns the function that the call before a return address entered, or 0 if a register chose it.
func (p *Process) callTarget(address uint64) uint64 {
	code := p.Memory.Bytes(address-6, 6)
	if code == nil {
		return 0
	}
	target := address + uint64(p.Memory.Int32(address-4))
	if code[0] == 0xff && code[1] == 0x15 { // call *offset(%rip)
		return p.Memory.Word(target)
	}
	if code[1] != 0xe8 {
		return 0
	}
	// A PLT entry is jmp *offset(%rip), perhaps after endbr64 and bnd.
	const size = 11
	jump := bytes.TrimPrefix(bytes.TrimPrefix(p.Memory.Bytes(target, size), []byte("\xf3\x0f\x1e\xfa")), []byte{0xf2})
	if !bytes.HasPrefix(jump, []byte{0xff, 0x25}) {
		return target
	}
	next := target + size - uint64(len(jump)) + 6
	return p.Memory.Word(next + uint64(p.Memory.Int32(next-4)))
}

// localsSize returns what a prologue subtracts from the stack pointer, or 0.
func localsSize(prologue []byte) uint64 {
	for ; len(prologue) >= 7; prologue = prologue[1:] {
		switch string(prologue[:3]) {
		case "\x48\x83\xec":
			return uint64(prologue[3])
		case "\x48\x81\xec":
			return uint64(le.Uint32(prologue[3:]))
		}
	}
	return 0
}
