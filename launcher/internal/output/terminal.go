package output

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// openPair returns the two ends of a stream: a pseudo-terminal if one is wanted
// and to be had, so that stdio writes each line at once, and else a pipe.
func openPair(wantTerminal bool, display Display) (ours int, theirs *os.File, terminal bool, err error) {
	if wantTerminal {
		if ours, theirs, err = openTerminal(display); err == nil {
			return ours, theirs, true, nil
		}
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return 0, nil, false, fmt.Errorf("cannot make a pipe: %w", err)
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETFL, unix.O_NONBLOCK) // cannot fail on a new pipe
	return ends[0], os.NewFile(uintptr(ends[1]), "pipe"), false, nil
}

func openTerminal(display Display) (master int, slave *os.File, err error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	if master, err = unix.Open("/dev/ptmx", flags|unix.O_NONBLOCK, 0); err != nil {
		return 0, nil, err
	}
	defer func() {
		if err != nil {
			_ = unix.Close(master)
		}
	}()
	number, err := unix.IoctlGetUint32(master, unix.TIOCGPTN)
	if err != nil {
		return master, nil, err
	}
	modes, err := unix.IoctlGetTermios(master, unix.TCGETS)
	if err != nil {
		return master, nil, err
	}
	modes.Oflag &^= unix.OPOST // the real terminal turns newlines into CR LF
	if err := errors.Join(
		unix.IoctlSetTermios(master, unix.TCSETS, modes),
		unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0),
		setSize(master, display),
	); err != nil {
		return master, nil, err
	}
	fd, err := unix.Open(fmt.Sprintf("/dev/pts/%d", number), flags, 0)
	if err != nil {
		return master, nil, err
	}
	return master, os.NewFile(uintptr(fd), "terminal"), nil
}

func setSize(fd int, display Display) error {
	return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: display.Rows, Col: display.Columns})
}
