package spawn

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// deadlineMark ends the keeper's argument if a Deadline is in the descriptor after the stream's.
	deadlineMark = "+"
	deadlineSize = 8
)

// Deadline is the time at which a keeper kills its agent, and with it the ranks. It lies in shared memory,
// so it holds even while gorun is stopped.
type Deadline struct {
	file   *os.File
	memory []byte
}

// Uptime is the clock of deadlines. It is the same in all processes, and counts a machine's sleep.
func Uptime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every kernel has it
	return time.Duration(now.Nano())
}

// NewDeadline returns one that has passed.
func NewDeadline() (*Deadline, error) {
	fd, err := unix.MemfdCreate("gorun-deadline", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("share a deadline with the keeper: %w", err)
	}
	d := &Deadline{file: os.NewFile(uintptr(fd), "deadline")}
	if err = d.file.Truncate(deadlineSize); err == nil {
		d.memory, err = unix.Mmap(fd, 0, deadlineSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("share a deadline with the keeper: %w", err), d.file.Close())
	}
	return d, nil
}

// CutDeadline returns the agent's part of the keeper's argument, and whether the keeper has a deadline.
func CutDeadline(argument string) (string, bool) { return strings.CutSuffix(argument, deadlineMark) }

// WatchDeadline returns a channel that closes soon after the keeper's deadline, given the descriptor of the stream.
func WatchDeadline(stream int) (<-chan struct{}, error) {
	defer unix.Close(stream + 1)
	memory, err := unix.Mmap(stream+1, 0, deadlineSize, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("read the deadline: %w", err)
	}
	passed := make(chan struct{})
	go func() {
		defer close(passed)
		for d := (Deadline{memory: memory}); !d.Passed(); {
			time.Sleep(100 * time.Millisecond)
		}
	}()
	return passed, nil
}

func (d *Deadline) word() *atomic.Int64 { return (*atomic.Int64)(unsafe.Pointer(&d.memory[0])) }

// Set takes an [Uptime].
func (d *Deadline) Set(at time.Duration) { d.word().Store(int64(at)) }

// Passed reports whether the time has come.
func (d *Deadline) Passed() bool { return Uptime() >= time.Duration(d.word().Load()) }

// Close is for the process that made the deadline. No method may be called afterwards.
func (d *Deadline) Close() error { return errors.Join(unix.Munmap(d.memory), d.file.Close()) }
