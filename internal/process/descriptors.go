package process

import (
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// inheritedDescriptors lists the descriptors above 2 that a child would inherit.
func inheritedDescriptors() (inherited []int) {
	// Package time reads its zone once, through a descriptor without O_CLOEXEC, which must not be taken for one.
	_ = time.Local.String()
	entries, _ := os.ReadDir("/proc/self/fd") // gorun needs /proc anyway
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		if fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			inherited = append(inherited, fd)
		}
	}
	return inherited
}

// descriptors returns the source of each of the child's descriptors. The caller calls release after the fork.
func (c Command) descriptors() (sources []uintptr, release func(), err error) {
	var inherited []int
	if c.Reaper != nil {
		inherited = c.Reaper.inherited
	} else {
		inherited = inheritedDescriptors()
	}
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, &os.PathError{Op: "open", Path: os.DevNull, Err: err}
	}
	for fd := range max(3, len(c.Files)) {
		source := ^uintptr(0) // closed
		switch {
		case fd < len(c.Files) && c.Files[fd] != nil:
			source = c.Files[fd].Fd()
		case fd <= 2:
			source = uintptr(null)
		case slices.Contains(inherited, fd):
			source = uintptr(fd)
		}
		sources = append(sources, source)
	}
	own := []int{null}
	// The child uses the numbers after the highest source as scratch, so those must lie above all that it inherits.
	if len(inherited) > 0 && slices.Max(inherited) >= len(sources) {
		if high, err := unix.FcntlInt(sources[0], unix.F_DUPFD_CLOEXEC, slices.Max(inherited)); err == nil {
			sources[0], own = uintptr(high), append(own, high)
		}
	}
	return sources, func() {
		for _, fd := range own {
			_ = unix.Close(fd) // never written through
		}
	}, nil
}
