package subprocess

import (
	"bufio"
	"bytes"
	"io"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

const (
	keptLines     = 5
	keptLineBytes = 300
)

// handshakeLine is go-plugin's: core version, service version, network, address, and more.
var handshakeLine = regexp.MustCompile(`1\|(\d{1,9})\|(unix|tcp)\|.*\|.*\n`)

// output picks the handshake out of what a child prints. go-plugin wants it on
// the first line, where a debugger or a library's banner may have come before it.
type output struct {
	handshake *io.PipeWriter
	sink      io.Writer

	mu      sync.Mutex
	offered int
	first   []string
}

// relay reads from until it ends.
func (o *output) relay(from io.Reader) {
	defer o.handshake.Close()
	reader := bufio.NewReaderSize(from, 64<<10)
	for {
		line, err := reader.ReadSlice('\n')
		o.pass(o.takeHandshake(line))
		if err != nil && err != bufio.ErrBufferFull { //nolint:errorlint // ReadSlice returns it bare
			return
		}
	}
}

// takeHandshake returns the rest of the line.
func (o *output) takeHandshake(line []byte) []byte {
	if o.version() != 0 {
		return line
	}
	match := handshakeLine.FindSubmatchIndex(line)
	if match == nil {
		return line
	}
	o.mu.Lock()
	o.offered, _ = strconv.Atoi(string(line[match[2]:match[3]])) // the pattern admits digits only
	o.mu.Unlock()
	_, _ = o.handshake.Write(line[match[0]:]) // go-plugin reads until the pipe closes
	return line[:match[0]]
}

func (o *output) pass(line []byte) {
	if len(line) == 0 {
		return
	}
	if o.sink != nil {
		if line[len(line)-1] != '\n' {
			line = append(bytes.Clone(line), '\n')
		}
		_, _ = o.sink.Write(line) // the child must not stop because its log did
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if text := bytes.TrimSpace(line); len(text) > 0 && len(o.first) < keptLines {
		o.first = append(o.first, strings.ToValidUTF8(string(text[:min(len(text), keptLineBytes)]), "?"))
	}
}

// version returns the version in the handshake, or 0 before that.
func (o *output) version() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.offered
}

// kept returns the first lines that had no sink to go to.
func (o *output) kept() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return strings.Join(o.first, "; ")
}
