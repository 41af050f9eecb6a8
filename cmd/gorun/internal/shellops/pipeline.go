package shellops

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// awaitPipeline returns once the command before this one in a pipeline has written or ended, and reads
// nothing. That command may be a collective, which must come first on every rank as it does on the root.
func awaitPipeline(in io.Reader) {
	file, ok := in.(*os.File)
	if !ok || !inPipeline(file) {
		return
	}
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(file.Fd()), Events: unix.POLLIN}}, -1)
		if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

// inPipeline reports whether file is a pipe that the parent has made for this
// command: not the parent's own input, and not one that the parent writes itself.
func inPipeline(file *os.File) bool {
	pipe, err := file.Stat()
	if err != nil || pipe.Mode()&os.ModeNamedPipe == 0 {
		return false
	}
	parents, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", os.Getppid())) // the pattern is well formed
	return len(parents) > 0 && !slices.ContainsFunc(parents, func(path string) bool {
		if held, err := os.Stat(path); err != nil || !os.SameFile(held, pipe) {
			return false
		}
		link, err := os.Lstat(path) // its mode is that of the descriptor
		return filepath.Base(path) == "0" || err == nil && link.Mode()&unix.S_IWUSR != 0
	})
}
