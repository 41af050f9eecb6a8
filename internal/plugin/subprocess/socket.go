package subprocess

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/ipc"
)

// maxSocketParent leaves room, in a socket's 108 bytes, for the two random names that go-plugin adds.
const maxSocketParent = 64

// socketParent returns a folder in which go-plugin can make its private one.
func socketParent() (string, error) {
	for _, dir := range []string{os.TempDir(), "/tmp", "/dev/shm", os.Getenv("XDG_RUNTIME_DIR")} {
		// The handshake separates its fields with bars.
		fits := filepath.IsAbs(dir) && len(dir) <= maxSocketParent && !strings.ContainsAny(dir, "|\n")
		if fits && unix.Access(dir+"/.", unix.W_OK|unix.X_OK) == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("has no place for its socket: "+
		"set TMPDIR to a writable folder with a name of at most %d bytes", maxSocketParent)
}

// listenerPID returns the process that listens on a Unix socket, or else fallback.
func listenerPID(path string, fallback int) int {
	raw, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path, Net: "unix"})
	if err != nil {
		return fallback
	}
	conn := ipc.NewFileConn(raw)
	defer conn.Close()
	// Hanging up before the server's greeting would raise SIGPIPE there, at which a debugger stops.
	if raw.CloseWrite() == nil && raw.SetReadDeadline(time.Now().Add(exitGrace)) == nil {
		_, _ = io.Copy(io.Discard, raw)
	}
	if pid, _, err := conn.Peer(); err == nil && pid > 0 {
		return pid
	}
	return fallback
}

// removeSocketDir removes sockets only, so a wrong name can destroy nothing.
func removeSocketDir(dir string) {
	entries, _ := os.ReadDir(dir) // the other side may have been first
	for _, entry := range entries {
		if entry.Type()&os.ModeSocket != 0 {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	_ = unix.Rmdir(dir)
}
