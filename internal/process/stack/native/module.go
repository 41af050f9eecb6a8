package native

import (
	"bytes"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"io"
	"math"
	"strings"
	"sync"

	"github.com/ianlancetaylor/demangle"
)

var le = binary.LittleEndian

// module is one ELF file. Its addresses are the file's own, and each of its parts is read on first use.
type module struct {
	path       string
	elf        *elf.File
	imageStart uint64 // where the file is mapped, if a process's memory stands in for it

	exports   func() map[string]uint64
	functions func() []symbolTable
	dwarf     func() *dwarf.Data
	entries   func() entryFinder
	rules     memo[uint64, *unwindRule]
	frames    memo[uint64, []Frame]

	// dwarfMu is held while the DWARF data is read, since that fills caches of its own.
	dwarfMu sync.Mutex

	goOnce  sync.Once
	goTable *goTable
}

func newModule(path string, content io.ReaderAt, imageStart uint64) *module {
	file, err := elf.NewFile(content)
	if err != nil || file.Class != elf.ELFCLASS64 {
		return nil
	}
	m := &module{path: path, elf: file, imageStart: imageStart}
	m.exports = sync.OnceValue(m.readExports)
	m.functions = sync.OnceValue(m.readFunctions)
	m.dwarf = sync.OnceValue(m.readDWARF)
	m.entries = sync.OnceValue(m.indexEntries)
	return m
}

// readAt returns as many of size bytes as there are.
func readAt(from io.ReaderAt, offset, size uint64) []byte {
	data := make([]byte, min(size, 1<<30))
	n, _ := from.ReadAt(data, int64(offset))
	return data[:n]
}

// from returns a reader of the segment that holds an address, from that address on. It is empty if none does.
func (m *module) from(address uint64) *io.SectionReader {
	for _, segment := range m.elf.Progs {
		if within := address - segment.Vaddr; segment.Type == elf.PT_LOAD && within < segment.Filesz {
			return io.NewSectionReader(segment, int64(within), int64(segment.Filesz-within))
		}
	}
	return io.NewSectionReader(bytes.NewReader(nil), 0, 0)
}

func (m *module) read(address, size uint64) []byte {
	segment := m.from(address)
	return readAt(segment, 0, min(size, uint64(segment.Size())))
}

func (m *module) uint32At(address uint64) uint32 {
	if data := m.read(address, 4); len(data) == 4 {
		return le.Uint32(data)
	}
	return 0
}

func (m *module) segment(kind elf.ProgType) *elf.Prog {
	for _, segment := range m.elf.Progs {
		if segment.Type == kind {
			return segment
		}
	}
	return nil
}

// symbolTable holds raw Elf64_Sym entries. Package elf would load every name too: 70 MB for libtorch.
type symbolTable struct {
	entries []byte
	names   io.ReaderAt
}

func (t symbolTable) all(yield func(elf.Sym64) bool) {
	for e := t.entries; len(e) >= elf.Sym64Size; e = e[elf.Sym64Size:] {
		symbol := elf.Sym64{
			Name: le.Uint32(e), Info: e[4], Shndx: le.Uint16(e[6:]), Value: le.Uint64(e[8:]), Size: le.Uint64(e[16:]),
		}
		if symbol.Shndx != uint16(elf.SHN_UNDEF) && !yield(symbol) {
			return
		}
	}
}

func cString(data []byte) string {
	text, _, _ := bytes.Cut(data, []byte{0})
	return string(text)
}

func (m *module) sectionSymbols(kind elf.SectionType) (symbolTable, bool) {
	section := m.elf.SectionByType(kind)
	if section == nil || int(section.Link) >= len(m.elf.Sections) {
		return symbolTable{}, false
	}
	names := m.elf.Sections[section.Link]
	if section.ReaderAt == nil || names.ReaderAt == nil { // compressed
		return symbolTable{}, false
	}
	return symbolTable{readAt(section, 0, section.Size), names}, true
}

// dynamicSymbols returns the exported symbols, and the size of their names.
func (m *module) dynamicSymbols() (symbolTable, uint64) {
	if table, found := m.sectionSymbols(elf.SHT_DYNSYM); found {
		return table, table.names.(*elf.Section).Size
	}
	dynamic := m.segment(elf.PT_DYNAMIC)
	if dynamic == nil {
		return symbolTable{names: m.from(math.MaxUint64)}, 0
	}
	tags := map[elf.DynTag]uint64{}
	for data := readAt(dynamic, 0, dynamic.Filesz); len(data) >= 16; data = data[16:] {
		tags[elf.DynTag(le.Uint64(data))] = le.Uint64(data[8:])
	}
	// In memory, the loader has added the bias to some of the addresses.
	address := func(tag elf.DynTag) uint64 {
		if m.from(tags[tag]).Size() == 0 {
			return tags[tag] - m.imageStart // only a library that was linked at 0 is moved
		}
		return tags[tag]
	}
	start, size := address(elf.DT_SYMTAB), uint64(math.MaxUint32)
	// No size is recorded, but the table ends where the next one begins.
	//nolint:misspell // it is ELF's name
	for _, next := range []elf.DynTag{elf.DT_STRTAB, elf.DT_VERSYM, elf.DT_GNU_HASH, elf.DT_HASH, elf.DT_RELA} {
		if tags[next] != 0 && address(next) > start {
			size = min(size, address(next)-start)
		}
	}
	return symbolTable{m.read(start, size), m.from(address(elf.DT_STRTAB))}, tags[elf.DT_STRSZ]
}

func (m *module) readExports() map[string]uint64 {
	table, size := m.dynamicSymbols()
	names := readAt(table.names, 0, size)
	exports := map[string]uint64{}
	for symbol := range table.all {
		if int(symbol.Name) < len(names) {
			exports[cString(names[symbol.Name:])] = symbol.Value
		}
	}
	return exports
}

func (m *module) readFunctions() []symbolTable {
	exported, _ := m.dynamicSymbols()
	full, _ := m.sectionSymbols(elf.SHT_SYMTAB)
	return []symbolTable{exported, full}
}

// functionAt names the function that holds an address, or returns "". A stack has few distinct addresses,
// so searching the tables is quicker than sorting them.
func (m *module) functionAt(address uint64) string {
	for _, table := range m.functions() {
		best := ""
		for symbol := range table.all {
			if address-symbol.Value >= max(symbol.Size, 1) || elf.ST_TYPE(symbol.Info) != elf.STT_FUNC {
				continue
			}
			// Among aliases the shortest is the one that programs call: MPI_Send, and not PMPI_Send.
			name, _, _ := strings.Cut(cString(readAt(table.names, uint64(symbol.Name), 8192)), "@")
			if best == "" || len(name) < len(best) {
				best = name
			}
		}
		if best != "" {
			return readable(best)
		}
	}
	return ""
}

func readable(symbol string) string {
	return demangle.Filter(symbol, demangle.NoParams, demangle.NoTemplateParams)
}
