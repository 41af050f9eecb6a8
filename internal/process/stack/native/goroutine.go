package native

import (
	"slices"

	"github.com/gorun-hpc/gorun/internal/process/stack/tracee"
)

// The offsets of fields in runtime.g. Those from gStatus on are a word later in Go 1.23 and 1.24.
const (
	gStackLow  = 0
	gStackHigh = 8
	gThread    = 48
	gSavedSP   = 56
	gSavedPC   = 64
	gSelf      = 72
	gStatus    = 144
	gID        = 152
)

// Goroutine is a goroutine of a Go program.
type Goroutine struct {
	ID      int
	address uint64
}

// Goroutines returns the main goroutine of a Go program, and with all the other living ones after it.
// It returns nil for any other program.
func (p *Process) Goroutines(all bool) []Goroutine {
	text := slices.IndexFunc(p.mappings, func(m mapping) bool { return m.executable && m.path == p.program })
	if text < 0 {
		return nil
	}
	code, found := p.codeAt(p.mappings[text].start)
	if !found || p.goTable(code) == nil {
		return nil
	}
	// runtime.allgs has no symbol in a stripped file. It is the slice whose first element is goroutine 1.
	word := p.Memory.Word
	table := code.goTable
	for data := p.Memory.Bytes(table.bss+code.bias, table.bssEnd-table.bss); len(data) >= 24; data = data[8:] {
		list, length, capacity := le.Uint64(data), le.Uint64(data[8:]), le.Uint64(data[16:])
		if list == 0 || length == 0 || length > capacity || capacity > 1<<26 {
			continue
		}
		main := word(list)
		if main == 0 || word(main+gSelf) != main {
			continue
		}
		var shift uint64
		if word(main+gID+8) == 1 {
			shift = 8
		}
		if word(main+gID+shift) != 1 {
			continue
		}
		goroutines := []Goroutine{{1, main}}
		for i := uint64(1); all && i < length; i++ {
			const idle, dead, deadExtra = 0, 6, 11
			g := word(list + 8*i)
			status := p.Memory.Int32(g+gStatus+shift) & 0xff
			if status != idle && status != dead && status != deadExtra {
				goroutines = append(goroutines, Goroutine{int(word(g + gID + shift)), g})
			}
		}
		return goroutines
	}
	return nil
}

// Seat is where a goroutine is. It changes whenever the goroutine moves to another thread or parks elsewhere.
type Seat struct {
	Thread            int // its ID in the process's own PID namespace; 0 if the goroutine is parked
	low, high, sp, pc uint64
}

// Seat reads where a goroutine is.
func (p *Process) Seat(g Goroutine) Seat {
	word := func(offset uint64) uint64 { return p.Memory.Word(g.address + offset) }
	seat := Seat{low: word(gStackLow), high: word(gStackHigh), sp: word(gSavedSP), pc: word(gSavedPC)}
	if m := word(gThread); m != 0 {
		// m.procid is at 64 from Go 1.25. Before, that word is 0 and the ID follows it.
		if seat.Thread = int(p.Memory.Word(m + 64)); seat.Thread == 0 {
			seat.Thread = int(p.Memory.Word(m + 72))
		}
	}
	return seat
}

// UnwindGoroutine continues the trace of a goroutine's thread, which is empty for a parked one, on the goroutine's
// own stack. C code and parts of the runtime run on the thread's.
func (p *Process) UnwindGoroutine(seat Seat, thread Trace) Trace {
	own := func(address uint64) bool { return seat.low <= address && address < seat.high }
	if thread.Complete() && own(thread.last.SP()) {
		return thread
	}
	steps := thread.steps
	if first := slices.IndexFunc(steps, func(s step) bool { return own(s.sp) }); first >= 0 {
		steps = steps[:first]
	}
	c := cursor{called: true}
	c.PC = seat.pc
	c.Set(tracee.SP, seat.sp)
	// Calls of the vDSO, as for the time, save nothing in the goroutine, but keep the frame pointer.
	if fp, known := thread.last.Get(tracee.FP); known && own(fp) {
		steps = thread.steps
		c.PC = p.Memory.Word(fp + 8)
		c.Set(tracee.SP, fp+16)
		if hasLinkRegister {
			c.Set(tracee.SP, p.Memory.Word(fp)+8)
		}
	}
	if !own(c.SP()) {
		return Trace{steps: thread.steps, end: errUnknownCode}
	}
	return p.walk(steps, c)
}

func (p *Process) goCaller(c cursor, function goFunction, address uint64) (cursor, error) {
	size, name := function.value(funcFrameSizes, address), function.name()
	switch {
	case name == "runtime.sigtramp" && size >= 0: // the runtime preempts by signals, so this is no rare place
		return p.interrupted(c.SP() + uint64(size) + signalContextOffset), nil
	case name == "runtime.sigreturn__sigaction":
		return p.interrupted(c.SP()), nil
	case function.outermost():
		return c, errOutermost
	case function.switchesStack():
		return c, errOtherStack
	case size < 0:
		return c, errUnknownCode
	}
	// The runtime makes it look as if the interrupted instruction had called these.
	injected := name == "runtime.asyncPreempt" || name == "runtime.sigpanic"
	caller := cursor{called: !injected}
	sp := c.SP() + uint64(size)
	known := true
	switch {
	case !hasLinkRegister:
		caller.PC = p.Memory.Word(sp)
		sp += 8
	case size > 0:
		caller.PC = p.Memory.Word(c.SP())
	default:
		caller.PC, known = c.Get(linkRegister)
	}
	if hasLinkRegister && injected {
		caller.Set(linkRegister, p.Memory.Word(sp))
		sp += 16
	}
	caller.Set(tracee.SP, sp)
	if !known {
		return c, errNoRegister
	}
	if caller.PC == 0 {
		return c, errUnknownCode
	}
	return caller, nil
}
