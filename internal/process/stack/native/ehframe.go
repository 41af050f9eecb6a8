package native

import (
	"debug/elf"
	"slices"
	"sort"

	"github.com/go-delve/delve/pkg/dwarf/frame"
)

// entryFinder returns the entry of .eh_frame that is likeliest to cover an address, or nil.
type entryFinder func(address uint64) *frame.FrameDescriptionEntry

// unwindRule says how to find the caller's registers from one address.
type unwindRule struct {
	*frame.FrameContext
	function    uint64 // where the function, or this part of it, starts
	signalFrame bool
}

// indexEntries searches the sorted table in .eh_frame_hdr, so that only the entries in use are ever parsed.
// A static program has no such table, and is parsed whole.
func (m *module) indexEntries() entryFinder {
	// Version 1, a pc-relative pointer, a count of 4 bytes, and pairs of 4-byte offsets: what every linker writes.
	const usualEncodings, tableStart = 0x3b031b01, 12
	header := m.segment(elf.PT_GNU_EH_FRAME)
	if header == nil || m.uint32At(header.Vaddr) != usualEncodings {
		var all frame.FrameDescriptionEntries
		if section := m.elf.Section(".eh_frame"); section != nil {
			all, _ = frame.Parse(m.read(section.Addr, section.Size), le, 0, 8, section.Addr)
			all = all.Append(nil) // sorts
		}
		return func(address uint64) *frame.FrameDescriptionEntry {
			entry, _ := all.FDEForPC(address)
			return entry
		}
	}
	count := int(m.uint32At(header.Vaddr + 8))
	column := func(row int, offset uint64) uint64 {
		return header.Vaddr + uint64(int32(m.uint32At(header.Vaddr+tableStart+8*uint64(row)+offset)))
	}
	return func(address uint64) *frame.FrameDescriptionEntry {
		after := sort.Search(count, func(row int) bool { return column(row, 0) > address })
		if after == 0 {
			return nil
		}
		return m.parseEntry(column(after-1, 4))
	}
}

// parseEntry hands the parser a section of two records: the entry at an address, after its common entry.
func (m *module) parseEntry(address uint64) *frame.FrameDescriptionEntry {
	record := func(at uint64) []byte { return m.read(at, 4+uint64(m.uint32At(at))) }
	common := record(address + 4 - uint64(m.uint32At(address+4)))
	section := slices.Concat(common, record(address))
	le.PutUint32(section[len(common)+4:], uint32(len(common)+4))
	entries, err := frame.Parse(section, le, 0, 8, address-uint64(len(common)))
	if err != nil || len(entries) != 1 {
		return nil
	}
	if hasLinkRegister {
		dropPointerSigning(entries[0])
	}
	return entries[0]
}

// dropPointerSigning blanks arm64's DW_CFA_AARCH64_negate_ra_state, which the parser refuses.
// That refusal also tells the instruction from an operand of the same value.
func dropPointerSigning(entry *frame.FrameDescriptionEntry) {
	const negateRAState = 0x2d
	for i, code := range entry.Instructions {
		if code != negateRAState {
			continue
		}
		head := *entry
		head.Instructions = append(slices.Clone(entry.Instructions[:i+1]), make([]byte, 8)...) // ends any operands
		if _, err := head.EstablishFrame(head.End()); err != nil {
			entry.Instructions[i] = frame.DW_CFA_nop
		}
	}
}

// ruleAt returns nil where the file has no usable rule.
func (m *module) ruleAt(address uint64) *unwindRule {
	return m.rules.get(address, func() *unwindRule {
		defer func() { _ = recover() }() // the parser panics on a damaged table
		entry := m.entries()(address)
		if entry == nil || !entry.Cover(address) {
			return nil
		}
		row, err := entry.EstablishFrame(address)
		if err != nil {
			return nil
		}
		return &unwindRule{row, entry.Begin(), slices.Contains([]byte(entry.CIE.Augmentation), 'S')}
	})
}
