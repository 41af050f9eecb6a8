package native

import (
	"encoding/binary"
	"sort"
)

// goTable is the table by which the runtime of Go 1.20 to 1.27 prints its own stacks, and which stripping keeps.
// Package gosym reads neither its frame sizes nor its inlined calls.
type goTable struct {
	module                                 *module
	names, units, files, values, functions []byte
	count                                  int
	quantum                                uint64 // the size of the shortest instruction
	text, funcData, bss, bssEnd            uint64
}

// The indices of words in runtime.moduledata. A slice takes three.
const (
	moduleNames       = 1
	moduleUnits       = 4
	moduleFiles       = 7
	moduleValues      = 10
	moduleFunctions   = 13
	moduleIndex       = 16
	moduleText        = 22
	moduleBSS         = 28
	moduleTypes       = 37
	moduleFuncData    = 40
	moduleFuncData127 = 43 // from Go 1.27
)

// goTable returns nil for a module without Go. It finds runtime.moduledata, which has no symbol in a stripped file,
// by its first word: a pointer to the table's header.
func (p *Process) goTable(code loaded) *goTable {
	code.goOnce.Do(func() {
		const magic = 0xfffffff1
		section := code.elf.Section(".go.module")
		if section == nil {
			section = code.elf.Section(".noptrdata")
		}
		if section == nil {
			return
		}
		data := p.Memory.Bytes(section.Addr+code.bias, section.Size)
		word := func(index int) uint64 { return le.Uint64(data[8*index:]) }
		address := func(index int) uint64 { return word(index) - code.bias }
		slice := func(index int, width uint64) []byte { return code.read(address(index), word(index+1)*width) }
		for ; len(data) > 8*moduleFuncData127+8; data = data[8:] {
			header := word(moduleNames) - word(0)
			if header == 0 || header > 256 || code.uint32At(address(0)) != magic {
				continue
			}
			funcData := moduleFuncData
			if word(moduleTypes+1) < word(moduleTypes) { // a length follows the types' start, and not their end
				funcData = moduleFuncData127
			}
			code.goTable = &goTable{
				module: code.module, names: slice(moduleNames, 1), units: slice(moduleUnits, 4),
				files: slice(moduleFiles, 1), values: slice(moduleValues, 1), functions: slice(moduleFunctions, 1),
				count: int(word(moduleIndex+1)) - 1, quantum: uint64(code.uint32At(address(0)+4) >> 16 & 0xff),
				text: address(moduleText), funcData: address(funcData),
				bss: address(moduleBSS), bssEnd: address(moduleBSS + 1),
			}
			return
		}
	})
	return code.goTable
}

// tail is data[offset:], and is empty for an offset out of range.
func tail(data []byte, offset uint64) []byte { return data[min(offset, uint64(len(data))):] }

// field returns the 32 bits at an offset, or 0 for one out of range.
func field(data []byte, offset uint64) uint64 {
	if data = tail(data, offset); len(data) >= 4 {
		return uint64(le.Uint32(data))
	}
	return 0
}

// goFunction is a runtime._func.
type goFunction struct {
	*goTable
	record []byte
}

// The offsets of its fields.
const (
	funcName       = 4
	funcFrameSizes = 16
	funcFiles      = 20
	funcLines      = 24
	funcTableCount = 28
	funcUnit       = 32
	funcFlags      = 40 // the kind, the flags, padding, and the count of data
	funcTables     = 44
)

func (t *goTable) functionAt(address uint64) (goFunction, bool) {
	if t == nil || address < t.text {
		return goFunction{}, false
	}
	// The index holds pairs of a function's start and its record's offset, and last the end of the code.
	after := sort.Search(t.count+1, func(i int) bool { return t.text+field(t.functions, 8*uint64(i)) > address })
	if after == 0 || after > t.count {
		return goFunction{}, false
	}
	function := goFunction{t, tail(t.functions, field(t.functions, 8*uint64(after)-4))}
	return function, field(function.record, funcFrameSizes) != 0 // C code that Go's linker placed has none
}

func (f goFunction) entry() uint64 { return f.text + field(f.record, 0) }
func (f goFunction) name() string  { return cString(tail(f.names, field(f.record, funcName))) }

func (f goFunction) outermost() bool     { return field(f.record, funcFlags)>>8&1 != 0 }
func (f goFunction) switchesStack() bool { return field(f.record, funcFlags)>>8&2 != 0 }

// value looks an address up in the table that the record names at an offset, and returns -1 if it is not there.
// A table alternates changes of the value with lengths of code.
func (f goFunction) value(offset, address uint64) int64 {
	start := field(f.record, offset)
	data := tail(f.values, start)
	for value, pc := int64(-1), f.entry(); start != 0; {
		change, n := binary.Varint(data)
		if n <= 0 || change == 0 && pc != f.entry() {
			break
		}
		length, m := binary.Uvarint(data[n:])
		if m <= 0 {
			break
		}
		data, value, pc = data[n+m:], value+change, pc+length*f.quantum
		if address < pc {
			return value
		}
	}
	return -1
}

// frames returns the calls that are inlined at an address and then the function itself, less generated wrappers
// and the placeholder that marks a change of stacks.
func (f goFunction) frames(address uint64) []Frame {
	const inlineTable, inlineTree, callSize = 2, 3, 16 // PCDATA_InlTreeIndex, FUNCDATA_InlTree, runtime.inlinedCall
	tables := field(f.record, funcTableCount)
	inlines := tables > inlineTable && field(f.record, funcFlags)>>24 > inlineTree
	tree := f.funcData + field(f.record, funcTables+4*(tables+inlineTree))
	var frames []Frame
	for range maxDepth {
		file := field(f.units, 4*(field(f.record, funcUnit)+uint64(f.value(funcFiles, address))))
		frame := Frame{Function: f.name(), File: cString(tail(f.files, file)), Go: true}
		frame.Line = int(max(f.value(funcLines, address), 0))
		var call []byte
		if index := f.value(funcTables+4*inlineTable, address); inlines && index >= 0 {
			call = f.module.read(tree+uint64(index)*callSize, callSize)
		}
		if len(call) > 0 {
			frame.Function = cString(tail(f.names, field(call, 4)))
			address = f.entry() + field(call, 8)
		}
		if frame.File != "<autogenerated>" && frame.Function != "runtime.systemstack_switch" {
			frames = append(frames, frame)
		}
		if len(call) == 0 {
			break
		}
	}
	return frames
}
