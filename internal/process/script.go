package process

import (
	"bytes"
	"errors"
	"os"
	"syscall"
)

// StartProgram is [Start] for a user's program. As shells do, it gives a script without #! to /bin/sh.
func StartProgram(c Command) (*Process, error) {
	started, err := Start(c)
	if errors.Is(err, syscall.ENOEXEC) && isText(c.Path) {
		c.Path, c.Args = "/bin/sh", append([]string{"sh", c.Path}, c.Args[1:]...)
		return Start(c)
	}
	return started, err
}

func isText(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, 128)
	n, _ := file.Read(head) // an empty file is a script too
	return bytes.IndexByte(head[:n], 0) < 0
}
