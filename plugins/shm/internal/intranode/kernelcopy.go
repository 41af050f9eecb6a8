package intranode

// A large private buffer is lent to a peer, which has the kernel copy from it or into it: one copy where staging takes
// two. The kernel may refuse, as under Yama or seccomp. Nothing more is then lent to that peer, and the data is staged.

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// lendAbove is the size above which the kernel's copy pays. Up to it, a send need not wait for its receive.
	lendAbove = blockSize
	// kernelPiece bounds one system call, for which withdraw and the garbage collector may have to wait.
	kernelPiece = 1 << 20
)

// lender lets peers find a rank's private memory.
type lender struct {
	pid int
	// The rank has token at tokenAddress. In another PID namespace, pid names a process that has not.
	token, tokenAddress uint64
	// channels is the address at which the rank sees the channels.
	channels uint64
	// borrows holds until the rank fails to read a peer's memory.
	borrows atomic.Bool
}

func addressOf[T any](p *T) uint64 { return uint64(uintptr(unsafe.Pointer(p))) }

func (g *Group) startLending() {
	g.token = rand.Uint64()
	own := &g.rankStates[g.me].lender
	own.pid, own.token = os.Getpid(), g.token
	own.tokenAddress, own.channels = addressOf(&g.token), addressOf(&g.channels[0])
	own.borrows.Store(true)
}

// lends reports whether to lend b to a peer that needs size bytes of it.
func (g *Group) lends(b Buffer, size, peer int) bool {
	return size > lendAbove && len(b.Data) > 0 && !b.shared() && g.rankStates[peer].lender.borrows.Load()
}

// helpedFrom returns the offset from which an idle lender writes its data, while the reader fetches the rest. The
// lender has the smaller part, as it starts later and has a word to clear.
func helpedFrom(size int) int { return (size/2 + pageSize) &^ (cacheLine - 1) }

// reaches reports whether the kernel lets this rank at a peer's memory, as it has found out once.
func (g *Group) reaches(peer int) bool {
	known, to := &g.ports[peer].reached, &g.rankStates[peer].lender
	if !known.Load() {
		var token [8]byte
		known.Store(kernelCopy(unix.SYS_PROCESS_VM_READV, to.pid, stretch{token[:], to.tokenAddress}, stretch{}) &&
			binary.NativeEndian.Uint64(token[:]) == to.token)
	}
	return known.Load()
}

// borrow fills dst from an address in a peer's private memory. If that fails, dst may hold anything.
func (g *Group) borrow(dst []byte, peer int, address uint64) bool {
	for offset := 0; offset < len(dst); offset += kernelPiece {
		piece := stretch{dst[offset:min(offset+kernelPiece, len(dst))], address + uint64(offset)}
		if !g.reaches(peer) || !kernelCopy(unix.SYS_PROCESS_VM_READV, g.rankStates[peer].lender.pid, piece, stretch{}) {
			g.rankStates[g.me].lender.borrows.Store(false)
			return false
		}
	}
	return true
}

// stretch is some of this process's memory, and the address of its counterpart in another.
type stretch struct {
	here  []byte
	there uint64
}

// kernelCopy reads or writes two stretches in that order, and reports whether all was copied.
func kernelCopy(call uintptr, pid int, first, second stretch) bool {
	var local [2]unix.Iovec
	var remote [2]unix.RemoteIovec
	for i, s := range [2]stretch{first, second} {
		local[i] = unix.Iovec{Base: unsafe.SliceData(s.here), Len: uint64(len(s.here))}
		remote[i] = unix.RemoteIovec{Base: uintptr(s.there), Len: len(s.here)}
	}
	// It waits for nobody. If the scheduler heard of the call, it would wake threads on the rank's busy core.
	n, _, errno := unix.RawSyscall6(call, uintptr(pid),
		uintptr(unsafe.Pointer(&local)), 2, uintptr(unsafe.Pointer(&remote)), 2, 0)
	return errno == 0 && int(n) == len(first.here)+len(second.here)
}

// deliver copies src to an address in a peer's private memory, unless the peer withdraws. It reports whether it did.
func (g *Group) deliver(src []byte, peer int, address uint64) bool {
	to, writing := &g.rankStates[peer], g.channel(peer, g.me).writing()
	there := to.lender.channels + addressOf(writing) - addressOf(&g.channels[0])
	for offset := 0; offset < len(src); offset += kernelPiece {
		if !g.reaches(peer) || !writing.CompareAndSwap(0, 1) {
			return false
		}
		// The kernel clears the word, so that the peer need not wait for a process that is stopped after the call.
		piece := stretch{src[offset:min(offset+kernelPiece, len(src))], address + uint64(offset)}
		if to.withdrawn.Load() ||
			!kernelCopy(unix.SYS_PROCESS_VM_WRITEV, to.lender.pid, piece, stretch{[]byte{0}, there}) {
			writing.Store(0)
			return false
		}
	}
	return true
}

// withdraw is for an operation that has failed. Once it returns, no peer writes to this rank's private memory.
func (g *Group) withdraw() {
	g.rankStates[g.me].withdrawn.Store(true)
	for peer, rank := range g.ranks {
		writing, pid := g.channel(g.me, peer).writing(), &g.rankStates[peer].lender.pid
		for writing.Load() != 0 && g.peers.Left(rank) == nil && !errors.Is(unix.Kill(*pid, 0), unix.ESRCH) {
			time.Sleep(100 * time.Microsecond)
		}
	}
}

// lend offers a buffer to the other rank of a pair, if only one of them has data: a source, or else a destination.
// Where both have data, or there are more ranks, staging is faster.
func (c *Call) lend(dst, src Buffer, spans []Span) {
	// The pipeline of staging uses both cores too, and starts sooner.
	const stagedUpTo = 256 << 10
	if c.size != 2 || c.unlent {
		return
	}
	peer, size := c.after(1), len(src.Data)
	switch wanted := spans[peer]; {
	case size > stagedUpTo && (wanted.Size == 0 || len(dst.Data) == 0) && c.lends(src, size, peer):
		c.flags = c.flags&^privateSrc | lentSrc
		c.own().places().src = addressOf(&src.Data[0])
	case size == 0 && c.lends(dst, wanted.Size, peer):
		c.flags |= lentDst
		c.own().places().dst = addressOf(&dst.Data[wanted.Offset])
	}
}

// hasLent reports whether a peer has lent its source in this step. It reads the peer's post only if somebody has.
func (c *Call) hasLent(peer int) bool {
	return c.anyFlags&lentSrc != 0 && c.postOf(peer).flags&lentSrc != 0
}

// closeLent is close for a step in which sources may have been lent. got says that this rank's copies have succeeded.
// It reports, on all ranks alike, whether everyone's have.
func (c *Call) closeLent(got bool) (allGot bool, err error) {
	if c.anyFlags&lentSrc == 0 {
		return true, c.close(c.anyFlags&sharedSrc != 0)
	}
	if !got {
		c.own().flags |= copyFailed
	}
	if err := c.barrier(); err != nil {
		return false, err
	}
	for q := range c.views {
		got = got && (q == c.me || c.postOf(q).flags&copyFailed == 0)
	}
	c.unlent = !got
	c.finish()
	return got, c.freeHeapStage()
}
