package native

import (
	"errors"
	"io"
	"slices"

	"github.com/go-delve/delve/pkg/dwarf/frame"
	"github.com/go-delve/delve/pkg/dwarf/op"

	"github.com/gorun-hpc/gorun/internal/process/stack/tracee"
)

const maxDepth = 1024

// Trace is a stack as bare addresses, which are quick to collect while the thread stands still.
type Trace struct {
	steps []step
	last  cursor
	end   error
}

type step struct {
	address uint64 // within the instruction that is running, or that made the call
	sp      uint64
}

// Why a walk ends.
var (
	errOutermost   = errors.New("outermost frame")
	errOtherStack  = errors.New("the caller is on a goroutine's stack")
	errNoRegister  = errors.New("a register is unknown")
	errUnknownCode = errors.New("no rule leads to the caller")
)

// Complete reports whether the trace reaches the outermost frame.
func (t Trace) Complete() bool { return errors.Is(t.end, errOutermost) }

// Above returns the frames that were called by the one that holds an address on the stack, if one does.
func (t Trace) Above(address uint64) Trace {
	caller := slices.IndexFunc(t.steps, func(s step) bool { return s.sp > address })
	if caller < 1 {
		return t
	}
	return Trace{steps: t.steps[:caller-1], end: errOutermost}
}

// Extent returns the range of addresses that a trace's thread uses as its stack.
func (p *Process) Extent(t Trace) (low, high uint64) {
	if len(t.steps) == 0 {
		return 0, 0
	}
	outermost := t.steps[len(t.steps)-1].sp
	m := p.mappingAt(outermost)
	if m == nil {
		return 0, 0
	}
	low = t.steps[0].sp
	if low < m.start || low > outermost { // in a signal handler with a stack of its own
		low = m.start
	}
	if t.Complete() {
		return low, outermost
	}
	return low, m.end
}

// cursor is the machine's state in one frame.
type cursor struct {
	tracee.Registers
	called bool // PC is a return address, and so may lie beyond the calling function
}

func (c *cursor) address() uint64 {
	if c.called {
		return c.PC - 1
	}
	return c.PC
}

// Unwind walks a thread's stack, which must not change meanwhile.
func (p *Process) Unwind(registers tracee.Registers) Trace {
	return p.walk(nil, cursor{Registers: registers})
}

// walk adds to steps the frame at c, and its callers.
func (p *Process) walk(steps []step, c cursor) Trace {
	steps = slices.Clip(steps)
	for len(steps) < maxDepth {
		if m := p.mappingAt(c.address()); c.called && (m == nil || !m.executable) {
			break
		}
		steps = append(steps, step{c.address(), c.SP()})
		caller, err := p.caller(c)
		if err == nil && caller.PC == 0 {
			err = errOutermost
		}
		if err != nil {
			return Trace{steps, c, err}
		}
		if !caller.called && c.called { // the kernel returns to a signal's trampoline, which has made no call
			steps[len(steps)-1].address = c.PC
		}
		c = caller
		c.PC &= addressMask
	}
	return Trace{steps, c, errUnknownCode}
}

func (p *Process) caller(c cursor) (cursor, error) {
	if code, found := p.codeAt(c.address()); found {
		address := c.address() - code.bias
		if function, found := p.goTable(code).functionAt(address); found {
			return p.goCaller(c, function, address)
		}
		if rule := code.ruleAt(address); rule != nil {
			return p.apply(rule, c)
		}
	}
	// Generated code has no table, but often a frame pointer.
	fp, known := c.Get(tracee.FP)
	if !known {
		return c, errNoRegister
	}
	caller := cursor{called: true}
	caller.PC = p.Memory.Word(fp + 8)
	if fp < c.SP() || caller.PC == 0 {
		return c, errUnknownCode
	}
	caller.Set(tracee.FP, p.Memory.Word(fp))
	caller.Set(tracee.SP, fp+16)
	return caller, nil
}

func (p *Process) apply(rule *unwindRule, c cursor) (cursor, error) {
	// The parser also calls a register undefined once an epilogue has restored it.
	returnRule, saved := rule.Regs[rule.RetAddrReg]
	if saved && returnRule.Rule == frame.RuleUndefined && (c.called || !hasLinkRegister) {
		return c, errOutermost
	}
	cfa, known := c.Get(rule.CFA.Reg)
	cfa += uint64(rule.CFA.Offset)
	if rule.CFA.Rule != frame.RuleCFA {
		cfa, known = p.evaluate(rule.CFA.Expression, c, 0)
	}
	if !known {
		return c, errNoRegister
	}
	caller := cursor{Registers: c.Registers, called: !rule.signalFrame}
	caller.Set(tracee.SP, cfa)
	for number, how := range rule.Regs {
		value, known := cfa+uint64(how.Offset), true
		switch how.Rule {
		case frame.RuleOffset, frame.RuleValOffset:
		case frame.RuleRegister:
			value, known = c.Get(how.Reg)
		case frame.RuleExpression, frame.RuleValExpression:
			value, known = p.evaluate(how.Expression, c, cfa)
		default:
			continue
		}
		if how.Rule == frame.RuleOffset || how.Rule == frame.RuleExpression {
			known = known && p.Memory.Bytes(value, 8) != nil
			value = p.Memory.Word(value)
		}
		caller.Set(number, value)
		if !known {
			caller.Unset(number)
		}
	}
	if caller.PC, known = caller.Get(rule.RetAddrReg); !known {
		return c, errNoRegister
	}
	if caller.PC == c.PC && caller.SP() == c.SP() {
		return c, errUnknownCode
	}
	return caller, nil
}

// evaluate runs a DWARF expression, which starts with the CFA on its stack.
func (p *Process) evaluate(expression []byte, c cursor, cfa uint64) (value uint64, known bool) {
	defer func() { _ = recover() }() // the evaluator panics on a damaged expression
	values := make([]*op.DwarfRegister, tracee.NumRegisters)
	for number := range values {
		if value, known := c.Get(uint64(number)); known {
			values[number] = op.DwarfRegisterFromUint64(value)
		}
	}
	if !hasLinkRegister { // a PLT entry's rule asks for the PC, which is the last register on amd64
		values[len(values)-1] = op.DwarfRegisterFromUint64(c.PC)
	}
	program := append(le.AppendUint64([]byte{byte(op.DW_OP_const8u)}, cfa), expression...)
	read := func(data []byte, address uint64) (int, error) {
		if copy(data, p.Memory.Bytes(address, uint64(len(data)))) == 0 {
			return 0, io.EOF
		}
		return len(data), nil
	}
	result, _, err := op.ExecuteStackProgram(*op.NewDwarfRegisters(0, values, le, 0, 0, 0, 0), program, 8, read)
	return uint64(result), err == nil
}

// Search continues a trace that lacks a register, for a thread that must not be stopped to get it.
// It looks on the stack for the last frame's return address, and takes the first from which the walk reaches its end.
func (p *Process) Search(t Trace) Trace {
	code, found := p.codeAt(t.last.address())
	if !found || !errors.Is(t.end, errNoRegister) {
		return t
	}
	rule := code.ruleAt(t.last.address() - code.bias)
	if rule == nil || rule.CFA.Rule != frame.RuleCFA || rule.Regs[rule.RetAddrReg].Rule != frame.RuleOffset {
		return t
	}
	// Local variables may hold the return addresses of earlier calls, so begin beyond those of a fixed size.
	const savedRegisters, reach = 7 * 8, 1 << 20
	start := t.last.SP() + localsSize(code.read(rule.function, 48))
	for slot := start; slot < start+reach && p.Memory.Bytes(slot, 8) != nil; slot += 8 {
		address := p.Memory.Word(slot) & addressMask
		if m := p.mappingAt(address); m == nil || !m.executable || !p.followsCall(address) {
			continue
		}
		// Where the prologue does not vouch for the slot, a call of some other function rules it out.
		target := p.callTarget(address)
		if slot > start+savedRegisters && target != 0 && target != rule.function+code.bias {
			continue
		}
		c := t.last
		c.Set(rule.CFA.Reg, slot-uint64(rule.Regs[rule.RetAddrReg].Offset)-uint64(rule.CFA.Offset))
		if whole := p.walk(t.steps[:len(t.steps)-1], c); whole.Complete() || errors.Is(whole.end, errOtherStack) {
			return whole
		}
	}
	return t
}
