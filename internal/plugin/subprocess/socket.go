package subprocess

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// maxSocketParent leaves room, in a socket's 108 bytes, for two random names.
const maxSocketParent = 64

// newSocketDir makes a private folder for go-plugin's socket.
func newSocketDir() (string, error) {
	for _, dir := range []string{os.TempDir(), "/tmp", "/dev/shm", os.Getenv("XDG_RUNTIME_DIR")} {
		// The handshake separates its fields with bars.
		fits := filepath.IsAbs(dir) && len(dir) <= maxSocketParent && !strings.ContainsAny(dir, "|\n")
		if fits && unix.Access(dir+"/.", unix.W_OK|unix.X_OK) == nil {
			return os.MkdirTemp(dir, "plugin-dir")
		}
	}
	return "", fmt.Errorf("has no place for its socket: "+
		"set TMPDIR to a writable folder with a name of at most %d bytes", maxSocketParent)
}

// RemoveSocketDir removes sockets only, so a wrong name can destroy nothing.
func RemoveSocketDir(dir string) {
	entries, _ := os.ReadDir(dir) // the other side may have been first
	for _, entry := range entries {
		if entry.Type()&os.ModeSocket != 0 {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	_ = unix.Rmdir(dir)
}
