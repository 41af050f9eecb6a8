// Package cpython reads the frames of CPython 3.10 to 3.14 from a process's memory.
// It runs no code there, so it does not matter who holds the GIL.
package cpython

import (
	"encoding/binary"
	"unicode/utf8"

	"github.com/gorun-hpc/gorun/internal/process/stack/tracee"
)

// RuntimeSymbol is exported by the file that holds the interpreter, be it the program or libpython.
const RuntimeSymbol = "_PyRuntime"

// maxLinks bounds each walk along a list, which may be changing.
const maxLinks = 4096

// Runtime is the Python inside one process.
type Runtime struct {
	memory  *tracee.Memory
	address uint64
	layout
}

// Open takes the addresses of the interpreter's symbols from symbol, which gives 0 for an absent one.
func Open(memory *tracee.Memory, symbol func(name string) uint64) (*Runtime, error) {
	address := symbol(RuntimeSymbol)
	layout, err := findLayout(memory, address, symbol)
	if err != nil {
		return nil, err
	}
	return &Runtime{memory: memory, address: address, layout: layout}, nil
}

// Frame is one call of a Python function.
type Frame struct {
	Function, File string
	Line           int
}

// Thread identifies a thread of the process.
type Thread struct {
	ID int // in the process's own PID namespace
	// The part of its native stack that is in use. Before 3.13 the thread is found by it,
	// since the ID is not recorded (3.10) or is stale after a fork (early 3.11).
	StackLow, StackHigh uint64
}

// Frames returns a thread's frames, innermost first, and an address in the native frame that executes the first.
// The thread must not run meanwhile. One that runs no Python has no frames.
func (r *Runtime) Frames(thread Thread) (frames []Frame, evaluator uint64) {
	word := r.memory.Word
	frame, evaluator := r.innermost(thread)
	for links := 0; frame != 0 && links < maxLinks; frame, links = word(frame+r.framePrevious), links+1 {
		const firstNativeOwner = 3 // FRAME_OWNED_BY_CSTACK, and from 3.14 FRAME_OWNED_BY_INTERPRETER
		if r.minor >= 12 && byte(word(frame+r.frameOwner)) >= firstNativeOwner {
			if evaluator == 0 {
				evaluator = frame
			}
			continue
		}
		code := word(frame+r.frameCode) &^ 3 // 3.14 tags the pointer
		file := r.text(word(code + r.codeFile))
		if file == "" || file == "__init__" { // the latter is the shim that checks what a constructor returns
			continue
		}
		frames = append(frames, Frame{Function: r.text(word(code + r.codeName)), File: file, Line: r.line(frame, code)})
	}
	return frames, evaluator
}

// innermost returns the thread's current frame and, before 3.13, its _PyCFrame.
func (r *Runtime) innermost(thread Thread) (frame, cframe uint64) {
	word := r.memory.Word
	links := 0
	interpreter := word(r.address + r.runtimeInterpreters)
	for ; interpreter != 0 && links < maxLinks; interpreter, links = word(interpreter+r.interpreterNext), links+1 {
		state := word(interpreter + r.interpreterThreads)
		for ; state != 0 && links < maxLinks; state, links = word(state+r.threadNext), links+1 {
			if r.minor >= 13 {
				current := word(state + r.threadFrame)
				if current != 0 && word(state+r.threadNativeID) == uint64(thread.ID) {
					return current, 0
				}
				continue
			}
			at := word(state + r.threadCFrame)
			if at < thread.StackLow || at >= thread.StackHigh || cframe != 0 && at > cframe {
				continue
			}
			cframe = at
			if r.minor == 10 {
				frame = word(state + r.threadFrame)
			} else {
				frame = word(cframe + r.cframeFrame)
			}
		}
	}
	return frame, cframe
}

func (r *Runtime) line(frame, code uint64) int {
	word := r.memory.Word
	first := r.memory.Int32(code + r.codeFirstLine)
	object := word(code + r.codeLineTable)
	table := r.memory.Bytes(object+r.bytesData, word(object+r.bytesSize))
	if r.minor == 10 {
		return lineFromPairs(table, first, 2*r.memory.Int32(frame+r.frameInstruction))
	}
	instructions := code + r.codeInstructions
	if r.codeCopies != 0 {
		instructions = word(word(code+r.codeCopies) + 8 + 8*uint64(r.memory.Int32(frame+r.frameCopyIndex)))
	}
	return lineFromLocations(table, first, int(word(frame+r.frameInstruction)-instructions))
}

// lineFromPairs decodes 3.10's table, whose entries are a count of bytes and a change of line.
// An instruction that has no line gets that of the one before it.
func lineFromPairs(table []byte, line, offset int) int {
	const noLine = -128
	for ; offset >= 0 && len(table) >= 2; table = table[2:] {
		offset -= int(table[0])
		if change := int8(table[1]); change != noLine {
			line += int(change)
		}
	}
	return line
}

// lineFromLocations decodes the table of 3.11 and later. Only an entry's first byte has the top bit set;
// it holds the entry's form in four bits, and its count of instructions less one in three.
func lineFromLocations(table []byte, line, offset int) int {
	for i, head := range table {
		if offset < 0 {
			break
		}
		if head&0x80 == 0 {
			continue
		}
		offset -= 2 * (int(head&7) + 1)
		switch form := int(head >> 3 & 15); form {
		case 10, 11, 12:
			line += form - 10
		case 13, 14:
			line += signedVarint(table[i+1:])
		}
	}
	return line
}

// signedVarint decodes groups of six bits, of which the very first bit is the sign.
func signedVarint(data []byte) int {
	value := 0
	for i, group := range data {
		value |= int(group&63) << (6 * i)
		if group&64 == 0 {
			break
		}
	}
	if value&1 != 0 {
		return -(value >> 1)
	}
	return value >> 1
}

// text reads a str, or returns "".
func (r *Runtime) text(object uint64) string {
	const compact, ascii, maxLength = 1 << 3, 1 << 4, 4096
	state := r.memory.Int32(object+r.stringState) >> r.stringKindShift
	width := state & 7
	length := min(r.memory.Word(object+r.stringLength), maxLength)
	start := object + r.compactData
	switch {
	case width != 1 && width != 2 && width != 4:
		return ""
	case state&compact == 0: // an instance of a subclass points to its characters
		start = r.memory.Word(start)
	case state&ascii != 0:
		return string(r.memory.Bytes(object+r.asciiData, length))
	}
	var text []byte
	for data := r.memory.Bytes(start, length*uint64(width)); len(data) > 0; data = data[width:] {
		var unit [4]byte
		copy(unit[:], data[:width])
		text = utf8.AppendRune(text, rune(binary.LittleEndian.Uint32(unit[:])))
	}
	return string(text)
}
