package native

import (
	"debug/dwarf"
	"path"
	"slices"
	"strings"
)

// Frame is one call of a compiled function.
type Frame struct {
	Function, File string
	Line           int
	Module         string
	Address        uint64 // in the module, as addr2line takes it; 0 for a call that has no frame of its own
	Go             bool
}

// Describe names the frames of a trace, innermost first. The thread may run meanwhile.
func (p *Process) Describe(trace Trace) []Frame {
	var frames []Frame
	for _, step := range trace.steps {
		code, found := p.codeAt(step.address)
		if !found {
			frames = append(frames, Frame{Address: step.address})
			continue
		}
		if len(frames) > 0 {
			frames = append(frames, p.vanishedMPICall(step, frames[len(frames)-1])...)
		}
		address := step.address - code.bias
		frames = append(frames, code.frames.get(address, func() []Frame { return p.describe(code, address) })...)
	}
	return frames
}

// vanishedMPICall restores the frame of an MPI function that has jumped to its implementation, as MPICH's do.
func (p *Process) vanishedMPICall(caller step, callee Frame) []Frame {
	target := p.callTarget(caller.address + 1)
	code, found := p.codeAt(target)
	if !found || !strings.Contains(path.Base(code.path), "mpi") {
		return nil
	}
	address := target - code.bias
	entry := code.frames.get(address, func() []Frame { return p.describe(code, address) })
	if len(entry) == 0 {
		return nil
	}
	name := entry[len(entry)-1].Function
	if name == callee.Function || !strings.HasPrefix(strings.ToUpper(name), "MPI_") {
		return nil
	}
	return []Frame{{Function: name, Module: code.path}}
}

// describe returns the calls that are inlined at an address, and last the function that holds them.
func (p *Process) describe(code loaded, address uint64) []Frame {
	var frames []Frame
	if function, found := p.goTable(code).functionAt(address); found {
		frames = function.frames(address)
	} else {
		code.dwarfMu.Lock()
		frames = sourceFrames(code.dwarf(), address)
		code.dwarfMu.Unlock()
		if name := code.functionAt(address); name != "" {
			frames[len(frames)-1].Function = name
		}
	}
	for i := range frames {
		frames[i].Module = code.path
	}
	if len(frames) > 0 {
		frames[len(frames)-1].Address = address
	}
	return frames
}

// readDWARF gives up on a file whose debugging data would take seconds to load, and as much memory from the job.
// It also passes over the Python interpreter's, which would treble the time and whose lines tell users nothing.
func (m *module) readDWARF() *dwarf.Data {
	if strings.HasPrefix(strings.TrimPrefix(path.Base(m.path), "lib"), "python") {
		return nil
	}
	const limit = 512 << 20
	var size uint64
	for _, section := range m.elf.Sections {
		if strings.HasPrefix(section.Name, ".debug_") {
			size += section.Size
		}
	}
	if size == 0 || size > limit {
		return nil
	}
	data, _ := m.elf.DWARF() // symbols still name the frames
	return data
}

// sourceFrames returns at least one frame, which is empty if data does not cover the address.
func sourceFrames(data *dwarf.Data, address uint64) []Frame {
	if data == nil {
		return []Frame{{}}
	}
	entries := data.Reader()
	unit, err := entries.SeekPC(address)
	if err != nil {
		return []Frame{{}}
	}
	lines, err := data.LineReader(unit)
	if err != nil || lines == nil {
		return []Frame{{}}
	}
	current := lineAt(lines, address)
	var frames []Frame
	for _, call := range slices.Backward(inlinedCalls(data, entries, address)) {
		current.Function = entryName(data, call)
		frames = append(frames, current)
		line, _ := call.Val(dwarf.AttrCallLine).(int64)
		current = Frame{Line: int(line)}
		index, _ := call.Val(dwarf.AttrCallFile).(int64)
		if files := lines.Files(); uint64(index) < uint64(len(files)) && files[index] != nil {
			current.File = files[index].Name
		}
	}
	return append(frames, current)
}

// lineAt reads the whole table, since LineReader.SeekPC expects its sequences in the order of their addresses.
func lineAt(lines *dwarf.LineReader, address uint64) Frame {
	var row, next dwarf.LineEntry
	for ; lines.Next(&next) == nil; row = next {
		if row.File != nil && !row.EndSequence && row.Address <= address && address < next.Address {
			return Frame{File: row.File.Name, Line: row.Line}
		}
	}
	return Frame{}
}

// inlinedCalls returns the inlined calls that hold an address, outermost first, among the rest of a unit's entries.
func inlinedCalls(data *dwarf.Data, entries *dwarf.Reader, address uint64) []*dwarf.Entry {
	var calls []*dwarf.Entry
	for depth := 1; depth > 0; {
		entry, err := entries.Next()
		if err != nil || entry == nil {
			break
		}
		if entry.Tag == 0 {
			depth--
		} else if entry.Children {
			depth++
		}
		if entry.Tag != dwarf.TagInlinedSubroutine {
			continue
		}
		ranges, _ := data.Ranges(entry)
		if slices.ContainsFunc(ranges, func(r [2]uint64) bool { return r[0] <= address && address < r[1] }) {
			calls = append(calls, entry)
		}
	}
	return calls
}

func entryName(data *dwarf.Data, entry *dwarf.Entry) string {
	for range 4 { // from a call to its function, and from there to the declaration
		if name, found := entry.Val(dwarf.AttrLinkageName).(string); found {
			return readable(name)
		}
		if name, found := entry.Val(dwarf.AttrName).(string); found {
			return name
		}
		origin, found := entry.Val(dwarf.AttrAbstractOrigin).(dwarf.Offset)
		if !found {
			origin, _ = entry.Val(dwarf.AttrSpecification).(dwarf.Offset)
		}
		entries := data.Reader()
		entries.Seek(origin)
		if entry, _ = entries.Next(); entry == nil || origin == 0 {
			break
		}
	}
	return ""
}
