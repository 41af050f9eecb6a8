package input

import (
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/process"
)

const (
	// chunkSize is how much is under way at most.
	chunkSize = 512 << 10
	// largePipe lets a pipe's writer prepare the next chunk while one is under way.
	largePipe = 2 * chunkSize
)

// source is a descriptor whose data can be seen before it is taken.
type source interface {
	// peek copies the first bytes to buffer. It returns 0 at the end, and EAGAIN if there are none yet.
	peek(buffer []byte) (int, error)
	// take removes bytes that peek has shown.
	take(size int)
}

func openSource(fd int) (source, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, err
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG, unix.S_IFBLK:
		return file(fd), nil
	case unix.S_IFSOCK:
		return socket(fd), nil
	case unix.S_IFIFO:
		p := &pipe{fd: fd}
		if err := unix.Pipe2(p.scratch[:], unix.O_CLOEXEC); err != nil {
			return nil, fmt.Errorf("make a pipe: %w", err)
		}
		return p, nil
	}
	return &device{fd: fd}, nil
}

type file int

func (f file) peek(buffer []byte) (int, error) {
	offset, err := unix.Seek(int(f), 0, io.SeekCurrent)
	if err != nil {
		return 0, err
	}
	return unix.Pread(int(f), buffer, offset)
}

func (f file) take(size int) {
	_, _ = unix.Seek(int(f), int64(size), io.SeekCurrent) // it could seek in peek
}

type socket int

func (s socket) peek(buffer []byte) (int, error) {
	n, _, err := unix.Recvfrom(int(s), buffer, unix.MSG_PEEK|unix.MSG_DONTWAIT)
	return n, err
}

func (s socket) take(size int) { discard(int(s), size) }

// pipe is seen through scratch, into which tee(2) copies it.
type pipe struct {
	fd      int
	scratch [2]int
	taken   int
}

func (p *pipe) peek(buffer []byte) (int, error) {
	n, err := unix.Tee(p.fd, p.scratch[1], len(buffer), unix.SPLICE_F_NONBLOCK)
	if n <= 0 {
		return 0, err
	}
	return unix.Read(p.scratch[0], buffer[:n])
}

func (p *pipe) take(size int) {
	discard(p.fd, size)
	if p.taken < chunkSize && p.taken+size >= chunkSize { // the kernel limits each user's pipe memory
		process.EnlargePipe(p.fd, largePipe)
		process.EnlargePipe(p.scratch[1], largePipe)
	}
	p.taken += size
}

// discard reads size bytes, or what another reader has left of them.
func discard(fd, size int) {
	buffer := make([]byte, min(size, 64<<10))
	for size > 0 && readable(fd, 0) {
		n, err := unix.Read(fd, buffer[:min(size, len(buffer))])
		if n <= 0 && !errors.Is(err, unix.EINTR) {
			return
		}
		size -= max(n, 0)
	}
}

// readable reports whether a read would return, within that many milliseconds.
func readable(fd, timeout int) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, timeout)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// device is one that can only be read, such as a terminal. What a rank leaves is held for the next attempt.
type device struct {
	fd   int
	held []byte
}

func (d *device) peek(buffer []byte) (int, error) {
	if len(d.held) == 0 {
		if !readable(d.fd, 0) {
			return 0, unix.EAGAIN
		}
		n, err := unix.Read(d.fd, buffer)
		if errors.Is(err, unix.EIO) { // the terminal has hung up
			return 0, nil
		} else if err != nil {
			return 0, err
		}
		d.held = append(d.held, buffer[:n]...)
	}
	return copy(buffer, d.held), nil
}

func (d *device) take(size int) { d.held = d.held[size:] }
