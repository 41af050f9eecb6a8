// Package native unwinds and names the frames of compiled code: C and its kin by .eh_frame, and Go by its own table.
//
// Files are read with pread and never mapped, since a fault on a dead file server would halt Go's collector.
package native

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path"
	"sort"
	"strconv"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/internal/process/stack/tracee"
)

// Libraries shares what was learnt of each file among processes. Its zero value is ready, for any goroutine.
type Libraries struct {
	modules memo[string, *module]
	mu      sync.Mutex
	opened  []io.Closer
}

// Close ends the use of every [Process].
func (l *Libraries) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, file := range l.opened {
		file.Close()
	}
	l.opened = nil
}

func (l *Libraries) closeLater(file io.Closer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.opened = append(l.opened, file)
}

// memo computes each key's value once.
type memo[K comparable, V any] struct{ values sync.Map }

func (m *memo[K, V]) get(key K, compute func() V) V {
	value, known := m.values.Load(key)
	if !known {
		value, _ = m.values.LoadOrStore(key, sync.OnceValue(compute))
	}
	return value.(func() V)()
}

// Process is one address space. It is for one goroutine.
type Process struct {
	Memory    *tracee.Memory
	libraries *Libraries
	pid       int
	program   string
	mappings  []mapping
}

type mapping struct {
	start, end, offset uint64
	executable         bool
	file               string // device, inode and path
	path               string
}

const deletedSuffix = " (deleted)"

// Open needs the right to trace the process, but does not disturb it.
func (l *Libraries) Open(pid int) (*Process, error) {
	memory, err := tracee.OpenMemory(pid)
	if err != nil {
		return nil, err
	}
	l.closeLater(memory)
	maps, err := os.ReadFile(tracee.Path(pid, "maps"))
	if err != nil {
		return nil, err
	}
	p := &Process{Memory: memory, libraries: l, pid: pid}
	p.program, _ = os.Readlink(tracee.Path(pid, "exe")) // absent only while the process exits
	for line := range strings.Lines(string(maps)) {
		p.mappings = append(p.mappings, parseMapping(strings.TrimSuffix(line, "\n")))
	}
	return p, nil
}

func parseMapping(line string) mapping {
	next := func(separator string) (field string) {
		field, line, _ = strings.Cut(line, separator)
		return field
	}
	var m mapping
	m.start, _ = strconv.ParseUint(next("-"), 16, 64)
	m.end, _ = strconv.ParseUint(next(" "), 16, 64)
	m.executable = strings.Contains(next(" "), "x")
	m.offset, _ = strconv.ParseUint(next(" "), 16, 64)
	m.file = line
	next(" ")
	next(" ")
	m.path = strings.TrimLeft(line, " ")
	return m
}

func (p *Process) mappingAt(address uint64) *mapping {
	i := sort.Search(len(p.mappings), func(i int) bool { return p.mappings[i].end > address })
	if i == len(p.mappings) || p.mappings[i].start > address {
		return nil
	}
	return &p.mappings[i]
}

// loaded is a module as one process has it: bias is what turns the file's addresses into the process's.
type loaded struct {
	*module
	bias uint64
}

// codeAt finds the module whose code holds an address.
func (p *Process) codeAt(address uint64) (loaded, bool) {
	m := p.mappingAt(address)
	if m == nil || !m.executable || m.path == "" {
		return loaded{}, false
	}
	module := p.libraries.modules.get(m.file, func() *module { return p.openModule(m) })
	if module == nil {
		return loaded{}, false
	}
	for _, segment := range module.elf.Progs {
		overlaps := segment.Off < m.offset+m.end-m.start && m.offset < segment.Off+segment.Filesz
		if segment.Type == elf.PT_LOAD && segment.Flags&elf.PF_X != 0 && overlaps {
			return loaded{module, m.start - m.offset + segment.Off - segment.Vaddr}, true
		}
	}
	return loaded{}, false
}

// openModule finds the file behind a mapping, which may be in another mount namespace, replaced or deleted.
// Failing that it uses the process's memory, which has the unwinding tables and the exported symbols.
func (p *Process) openModule(m *mapping) *module {
	image := memoryImage{memory: p.Memory.Uncached()}
	for _, other := range p.mappings {
		if other.file == m.file {
			image.mappings = append(image.mappings, other)
		}
	}
	head := make([]byte, 1024) // the program headers and, as a rule, the build ID
	if _, err := image.ReadAt(head, 0); err != nil || !bytes.HasPrefix(head, []byte(elf.ELFMAG)) {
		return nil
	}
	name := strings.TrimSuffix(m.path, deletedSuffix)
	paths := []string{tracee.Path(p.pid, fmt.Sprintf("map_files/%x-%x", m.start, m.end))} // needs privileges
	if m.path == p.program {
		paths = append(paths, tracee.Path(p.pid, "exe"))
	} else if path.IsAbs(name) && name == m.path {
		paths = append(paths, tracee.Path(p.pid, "root"+name), name) // under chroot, the path is as we see it
	}
	for _, candidate := range paths {
		file, err := os.Open(candidate)
		if err != nil {
			continue
		}
		p.libraries.closeLater(file)
		if found := readAt(file, 0, uint64(len(head))); bytes.Equal(found, head) {
			if module := newModule(name, file, 0); module != nil {
				return module
			}
		}
	}
	return newModule(name, withoutSections{image}, image.mappings[0].start)
}

// memoryImage reads the mapped parts of a file from a process.
type memoryImage struct {
	memory   io.ReaderAt
	mappings []mapping
}

func (i memoryImage) ReadAt(data []byte, offset int64) (int, error) {
	for _, m := range i.mappings {
		if within := uint64(offset) - m.offset; within < m.end-m.start {
			return i.memory.ReadAt(data, int64(m.start+within))
		}
	}
	return 0, io.EOF
}

// withoutSections hides from the ELF header the table of sections, which is not mapped.
type withoutSections struct{ io.ReaderAt }

func (w withoutSections) ReadAt(data []byte, offset int64) (int, error) {
	n, err := w.ReaderAt.ReadAt(data, offset)
	if offset == 0 && n >= 64 {
		clear(data[40:48]) // e_shoff
		clear(data[60:64]) // e_shnum, e_shstrndx
	}
	return n, err
}

// Exporter finds the program, or else a library whose name has the prefix, that exports a symbol. It returns that
// file's path, and a function that gives the address of any of its exports, or 0. Without such a file it returns nil.
func (p *Process) Exporter(symbol, prefix string) (string, func(name string) uint64) {
	for _, inProgram := range []bool{true, false} {
		for _, m := range p.mappings {
			if !m.executable || inProgram != (m.path == p.program) {
				continue
			}
			if !inProgram && !strings.HasPrefix(path.Base(m.path), prefix) {
				continue
			}
			code, found := p.codeAt(m.start)
			if !found || code.exports()[symbol] == 0 {
				continue
			}
			return code.path, func(name string) uint64 {
				if address := code.exports()[name]; address != 0 {
					return address + code.bias
				}
				return 0
			}
		}
	}
	return "", nil
}
