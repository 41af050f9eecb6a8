package tracee

import (
	"encoding/binary"
	"io"
	"os"
)

const pageSize = 4096

// Memory reads a process's memory, and keeps each page until [Memory.Forget]. It is for one goroutine.
type Memory struct {
	file  *os.File
	pages map[uint64][]byte
}

// OpenMemory needs the right to trace the process.
func OpenMemory(pid int) (*Memory, error) {
	file, err := os.Open(Path(pid, "mem"))
	if err != nil {
		return nil, err
	}
	return &Memory{file: file, pages: map[uint64][]byte{}}, nil
}

// Close releases the process.
func (m *Memory) Close() error { return m.file.Close() }

// Forget drops the pages that were read, since the process may have changed them.
func (m *Memory) Forget() { clear(m.pages) }

// Uncached returns a reader that any goroutine may use until [Memory.Close].
func (m *Memory) Uncached() io.ReaderAt { return m.file }

// Bytes returns size bytes, which the caller must not change, or nil if any is unreadable.
// Sizes come from memory that may be changing, so an absurd one counts as unreadable.
func (m *Memory) Bytes(address, size uint64) []byte {
	if size > 64<<20 {
		return nil
	}
	offset := address % pageSize
	if offset+size > pageSize {
		return m.read(address, size)
	}
	page, known := m.pages[address-offset]
	if !known {
		page = m.read(address-offset, pageSize)
		m.pages[address-offset] = page
	}
	if page == nil {
		return nil
	}
	return page[offset : offset+size]
}

func (m *Memory) read(address, size uint64) []byte {
	data := make([]byte, size)
	if _, err := m.file.ReadAt(data, int64(address)); err != nil {
		return nil
	}
	return data
}

// Word returns the 64 bits at an address, or 0 if they are unreadable.
func (m *Memory) Word(address uint64) uint64 {
	if data := m.Bytes(address, 8); data != nil {
		return binary.LittleEndian.Uint64(data)
	}
	return 0
}

// Int32 returns the signed 32 bits at an address, or 0 if they are unreadable.
func (m *Memory) Int32(address uint64) int {
	if data := m.Bytes(address, 4); data != nil {
		return int(int32(binary.LittleEndian.Uint32(data)))
	}
	return 0
}
