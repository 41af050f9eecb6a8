package sdma

// The peer route maps one rank's device memory into another. A directory in
// shared memory lists each rank's exported blocks and who maps them, because a
// block must outlive its mappings, and Free must not wait for peers.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/device/cudahip"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const (
	// leastShared is the smallest block to export. The runtimes carve smaller ones from common pages.
	leastShared = 2 << 20
	// maxListings is the length of a rank's directory, of which the program's blocks may fill half.
	maxListings = 4096
	unlisted    = -1
)

// block is one allocation of this rank.
type block struct {
	addr uint64
	size int
	// listing indexes the rank's directory, once the block is exported.
	listing int
}

// listing describes an exported block.
type listing struct {
	handle cudahip.IPCHandle
	// size is 0 for a vacant listing.
	size      int
	importers atomic.Uint64
	freed     atomic.Bool
}

// directory is one rank's part of the shared memory.
type directory struct {
	// stale says that a block which this rank maps has been freed.
	stale    atomic.Bool
	listings [maxListings]listing
}

// remoteBlock names a block of another rank.
type remoteBlock struct{ rank, listing int }

// memory holds a rank's device memory, and its mappings of the peers'.
type memory struct {
	device *cudahip.Device
	rank   int
	// blocks is sorted by address.
	blocks  []*block
	freed   []*block
	listed  int
	imports map[remoteBlock]uint64

	directories []directory
	unmap       func()
}

func (m *memory) share(ctx context.Context, config backend.Config) (err error) {
	if m.directories, m.unmap, err = mapRecords[directory](ctx, config.Host, "memory", config.Size); err != nil {
		return err
	}
	return sweepLeftovers()
}

func (m *memory) search(addr uint64) (int, bool) {
	return slices.BinarySearchFunc(m.blocks, addr, func(b *block, addr uint64) int { return cmp.Compare(b.addr, addr) })
}

func (m *memory) alloc(size int) (*block, error) {
	addr, err := m.device.Alloc(size)
	if err != nil {
		return nil, err
	}
	b := &block{addr: addr, size: size, listing: unlisted}
	i, _ := m.search(addr)
	m.blocks = slices.Insert(m.blocks, i, b)
	return b, nil
}

// find returns the block around addr, or nil for memory that is not the session's.
func (m *memory) find(addr uint64) *block {
	i, exact := m.search(addr)
	if !exact {
		i--
	}
	if i < 0 || addr >= m.blocks[i].addr+uint64(m.blocks[i].size) {
		return nil
	}
	return m.blocks[i]
}

// shareable returns the block around addr if peers may map it. The program's
// own memory never is: it may be freed at any time, or come from a pool.
func (m *memory) shareable(addr uint64) *block {
	if b := m.find(addr); b != nil && b.size >= leastShared && (b.listing != unlisted || m.listed < maxListings/2) {
		return b
	}
	return nil
}

func (m *memory) export(b *block) error {
	if b.listing != unlisted {
		return nil
	}
	listings := &m.directories[m.rank].listings
	for i := range listings {
		if l := &listings[i]; l.size == 0 {
			handle, err := m.device.Export(b.addr)
			if err != nil {
				return fmt.Errorf("%w: try --backend-opt route=staged", err)
			}
			l.handle, l.size, b.listing = handle, b.size, i
			l.freed.Store(false)
			m.listed++
			return nil
		}
	}
	return fmt.Errorf("more than %d buffers are shared with peers: "+
		"capture fewer graphs, or use --backend-opt route=staged", maxListings)
}

// mapped returns this process's address of a peer's block.
func (m *memory) mapped(remote remoteBlock) (uint64, error) {
	if addr, ok := m.imports[remote]; ok {
		return addr, nil
	}
	l := &m.directories[remote.rank].listings[remote.listing]
	l.importers.Or(1 << m.rank)
	// The owner sets freed and then reads importers, so one of the two sees the other.
	if l.freed.Load() {
		l.importers.And(^uint64(1 << m.rank))
		return 0, fmt.Errorf("rank %d has freed the memory that it offered", remote.rank)
	}
	addr, err := m.device.Import(l.handle)
	if err != nil {
		l.importers.And(^uint64(1 << m.rank))
		return 0, fmt.Errorf("map the memory of rank %d: %w: if that rank is running, try --backend-opt route=staged",
			remote.rank, err)
	}
	m.imports[remote] = addr
	return addr, nil
}

// free leaves the block to sweep, and asks the peers to unmap it.
func (m *memory) free(b *block) {
	i, _ := m.search(b.addr)
	m.blocks = slices.Delete(m.blocks, i, i+1)
	m.freed = append(m.freed, b)
	if b.listing == unlisted {
		return
	}
	l := &m.directories[m.rank].listings[b.listing]
	l.freed.Store(true)
	for rank := range m.directories {
		if l.importers.Load()&(1<<rank) != 0 {
			m.directories[rank].stale.Store(true)
		}
	}
}

func (m *memory) freedBytes() (size int) {
	for _, b := range m.freed {
		size += b.size
	}
	return size
}

func (m *memory) unmappedByPeers(b *block) bool {
	return b.listing == unlisted || m.directories[m.rank].listings[b.listing].importers.Load() == 0
}

// untidy reports whether sweep has something to do.
func (m *memory) untidy() bool {
	return len(m.imports) > 0 && m.directories[m.rank].stale.Load() || slices.ContainsFunc(m.freed, m.unmappedByPeers)
}

// sweep unmaps what peers have freed, and releases freed blocks that no peer maps. It waits for the whole device.
func (m *memory) sweep() (err error) {
	if len(m.imports) > 0 && m.directories[m.rank].stale.Swap(false) {
		for remote := range m.imports {
			if m.directories[remote.rank].listings[remote.listing].freed.Load() {
				err = errors.Join(err, m.unimport(remote))
			}
		}
	}
	m.freed = slices.DeleteFunc(m.freed, func(b *block) bool {
		if !m.unmappedByPeers(b) {
			return false
		}
		if b.listing != unlisted {
			m.directories[m.rank].listings[b.listing].size = 0
			m.listed--
		}
		err = errors.Join(err, m.device.Free(b.addr))
		return true
	})
	return err
}

func (m *memory) unimport(remote remoteBlock) error {
	err := m.device.Unimport(m.imports[remote])
	delete(m.imports, remote)
	m.directories[remote.rank].listings[remote.listing].importers.And(^uint64(1 << m.rank))
	return err
}

// leftovers holds the memory of closed sessions that peers still mapped then.
var leftovers struct {
	sync.Mutex
	list []*memory
}

// close frees everything, except that the process's next session or its exit frees what peers still map.
func (m *memory) close() (err error) {
	for remote := range m.imports {
		err = errors.Join(err, m.unimport(remote))
	}
	for len(m.blocks) > 0 {
		m.free(m.blocks[len(m.blocks)-1])
	}
	leftovers.Lock()
	leftovers.list = append(leftovers.list, m)
	leftovers.Unlock()
	return errors.Join(err, sweepLeftovers())
}

func sweepLeftovers() (err error) {
	leftovers.Lock()
	defer leftovers.Unlock()
	leftovers.list = slices.DeleteFunc(leftovers.list, func(m *memory) bool {
		err = errors.Join(err, m.sweep())
		if len(m.freed) == 0 && m.unmap != nil {
			m.unmap()
		}
		return len(m.freed) == 0
	})
	return err
}
