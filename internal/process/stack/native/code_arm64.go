package native

import "github.com/gorun-hpc/gorun/internal/process/stack/tracee"

const (
	hasLinkRegister = true
	linkRegister    = 30
	addressMask     = 1<<48 - 1 // a return address may be signed in the bits above
)

// signalContextOffset leads from the stack pointer at a handler's entry to its ucontext_t.
const signalContextOffset = 128

// interrupted returns the frame that a ucontext_t has saved.
func (p *Process) interrupted(context uint64) (c cursor) {
	const x0 = 184 // x1 to x30, sp and pc follow
	for number := range uint64(tracee.NumRegisters) {
		c.Set(number, p.Memory.Word(context+x0+8*number))
	}
	c.PC = p.Memory.Word(context + x0 + 8*tracee.NumRegisters)
	return c
}

func isBL(instruction uint32) bool { return instruction>>26 == 0b100101 }

// followsCall reports whether the instruction before an address is a call.
func (p *Process) followsCall(address uint64) bool {
	instruction := uint32(p.Memory.Int32(address - 4))
	return isBL(instruction) || instruction&0xfffffc1f == 0xd63f0000 // blr
}

// callTarget returns the function that the call before a return address entered, or 0 if a register chose it.
func (p *Process) callTarget(address uint64) uint64 {
	call := uint32(p.Memory.Int32(address - 4))
	if !isBL(call) {
		return 0
	}
	target := address - 4 + uint64(int32(call<<6)>>4)
	// A PLT entry is adrp x16 and ldr x17, perhaps after bti c.
	entry := target
	if uint32(p.Memory.Int32(entry)) == 0xd503245f {
		entry += 4
	}
	adrp, ldr := uint32(p.Memory.Int32(entry)), uint32(p.Memory.Int32(entry+4))
	if adrp&0x9f00001f != 0x90000010 || ldr&0xffc003ff != 0xf9400211 {
		return target
	}
	pages := int64(int32(adrp<<8)>>13)<<2 | int64(adrp>>29&3)
	return p.Memory.Word(entry&^0xfff + uint64(pages<<12) + uint64(ldr>>10&0xfff)*8)
}

// localsSize is 0, since compilers for arm64 keep the return address below the local variables.
func localsSize([]byte) uint64 { return 0 }
