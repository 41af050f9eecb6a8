package ipc

import (
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// maxFiles bounds the descriptors in one write, and those received but not yet taken.
const maxFiles = 64

// FileConn is a Unix stream socket that also carries open files.
type FileConn struct {
	conn    *net.UnixConn
	control []byte

	mu       sync.Mutex
	received []*os.File
}

// NewFileConn takes over conn.
func NewFileConn(conn *net.UnixConn) *FileConn {
	return &FileConn{conn: conn, control: make([]byte, unix.CmsgSpace(4*maxFiles))}
}

// Read reads bytes, and queues the files that came with them for TakeFiles.
func (c *FileConn) Read(p []byte) (int, error) {
	n, controlSize, _, _, err := c.conn.ReadMsgUnix(p, c.control)
	if err != nil {
		return 0, err
	}
	if n == 0 && len(p) > 0 {
		return 0, io.EOF
	}
	messages, err := unix.ParseSocketControlMessage(c.control[:controlSize])
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i]) // other kinds of message hold no files
		for _, fd := range fds {
			c.received = append(c.received, os.NewFile(uintptr(fd), "received"))
		}
	}
	if len(c.received) > maxFiles {
		err = fmt.Errorf("ipc: the peer sent over %d unclaimed files", maxFiles)
	}
	return n, err
}

// TakeFiles returns the n oldest received files, or nil if fewer have come.
func (c *FileConn) TakeFiles(n int) []*os.File {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n > len(c.received) {
		return nil
	}
	files := c.received[:n:n]
	c.received = c.received[n:]
	return files
}

// Write writes bytes alone.
func (c *FileConn) Write(p []byte) (int, error) { return c.conn.Write(p) }

// WriteFiles writes p, which must not be empty, with copies of files.
func (c *FileConn) WriteFiles(p []byte, files []*os.File) error {
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd())
	}
	n, _, err := c.conn.WriteMsgUnix(p, unix.UnixRights(fds...), nil)
	if err == nil && n < len(p) {
		_, err = c.conn.Write(p[n:])
	}
	return err
}

// Peer returns the process and user at the other end, as this process's
// namespaces number them.
func (c *FileConn) Peer() (pid, uid int, err error) {
	raw, err := c.conn.SyscallConn()
	if err != nil {
		return 0, 0, err
	}
	var cred *unix.Ucred
	if controlErr := raw.Control(func(fd uintptr) {
		cred, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}); controlErr != nil {
		return 0, 0, controlErr
	}
	if err != nil {
		return 0, 0, fmt.Errorf("ipc: read the peer's credentials: %w", err)
	}
	return int(cred.Pid), int(cred.Uid), nil
}

// Close closes the socket and the files that nobody took.
func (c *FileConn) Close() error {
	_ = c.conn.CloseWrite() // the peer sees the end even if a forked child still holds the socket
	err := c.conn.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, file := range c.received {
		_ = file.Close() // never written through
	}
	c.received = nil
	return err
}
