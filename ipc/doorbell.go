package ipc

import (
	"math"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Patience says how long a waiter stays awake before it sleeps in the kernel.
type Patience struct {
	// Spins is the number of checks with only a pause instruction between them.
	Spins int
	// Yields is the number of further checks, each after giving the core away.
	Yields int
}

// PatienceFor suits that many busy processes on that many cores. Spinning pays
// only while the process that is waited for has a core of its own.
func PatienceFor(processes, cores int) Patience {
	if processes <= cores {
		return Patience{Spins: 2000, Yields: 500}
	}
	return Patience{Yields: 50}
}

// Try calls ready until it returns true or patience runs out, and returns its last answer.
func (p Patience) Try(ready func() bool) bool {
	for range p.Spins {
		if ready() {
			return true
		}
		pause()
	}
	for i := range p.Yields {
		if ready() {
			return true
		}
		if i%16 == 15 {
			runtime.Gosched() // the wait may be for a goroutine of this process
		}
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // cannot fail
	}
	return ready()
}

// Doorbell wakes those who wait for a condition in shared memory. It is 4
// bytes, and any number of threads and processes may wait and ring.
//
// To abort a wait, make the condition include the abort, and ring.
type Doorbell struct {
	// word is odd while somebody may be asleep. Ringing then adds one.
	word atomic.Uint32
}

// DoorbellAt returns the doorbell in the first 4 bytes of memory, which must be aligned to 4.
func DoorbellAt(memory []byte) *Doorbell {
	return (*Doorbell)(unsafe.Pointer((*[4]byte)(memory)))
}

// Ring wakes every waiter. Call it after the atomic store that makes a
// condition true. It costs one load when nobody sleeps.
func (d *Doorbell) Ring() {
	if word := d.word.Load(); word&1 == 1 && d.word.CompareAndSwap(word, word+1) {
		d.futex(futexWake, math.MaxInt32, nil)
	}
}

// Wait returns true once ready does, or false after sleeping for timeout. A
// timeout of 0 never ends. ready must read its condition with atomic loads.
func (d *Doorbell) Wait(patience Patience, timeout time.Duration, ready func() bool) bool {
	if patience.Try(ready) {
		return true
	}
	var deadline time.Time
	if timeout > 0 {
		deadline = time.Now().Add(timeout)
	}
	for {
		// The runtime is slow to take goroutines from a thread that is in a system call.
		runtime.Gosched()
		// Checking after the announcement means that no ring can be missed.
		announced := d.word.Or(1) | 1
		if ready() {
			return true
		}
		if timeout <= 0 {
			d.futex(futexWait, announced, nil)
		} else if left := time.Until(deadline); left > 0 {
			limit := unix.NsecToTimespec(int64(left))
			d.futex(futexWait, announced, &limit)
		} else {
			return false
		}
		if ready() {
			return true
		}
	}
}

const (
	futexWait = 0
	futexWake = 1
)

// futex has no result: an interrupted, stale or timed-out wait only leads to another check.
func (d *Doorbell) futex(op uintptr, value uint32, timeout *unix.Timespec) {
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&d.word)), op, uintptr(value),
		uintptr(unsafe.Pointer(timeout)), 0, 0)
}

// pause tells the processor that this is a spin loop.
func pause()
