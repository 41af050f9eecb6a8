package output

import (
	"bytes"
	"slices"
	"strings"
)

// sink takes a stream's data. It must not keep it.
type sink interface {
	feed(data []byte)
	flush()
}

// fanOut gives a stream to several sinks.
type fanOut []sink

func (f fanOut) Write(data []byte) (int, error) {
	for _, sink := range f {
		sink.feed(data)
	}
	return len(data), nil
}

// How much of a rank's stderr the summary of a failure may show.
const (
	tailBytes = 4096
	tailLines = 10
)

// tail keeps the end of a stream.
type tail struct{ data []byte }

func (t *tail) feed(data []byte) {
	data = data[max(0, len(data)-tailBytes):]
	if excess := len(t.data) + len(data) - tailBytes; excess > 0 {
		t.data = slices.Delete(t.data, 0, excess)
	}
	t.data = append(t.data, data...)
}

func (t *tail) flush() {}

// lines returns the last lines that hold text. Of a progress bar, only its last state is kept.
func (t *tail) lines() []string {
	var lines []string
	for line := range strings.Lines(string(t.data)) {
		line = strings.TrimRight(line, " \t\r\n")
		if line = line[strings.LastIndexByte(line, '\r')+1:]; line != "" {
			lines = append(lines, line)
		}
	}
	return lines[max(0, len(lines)-tailLines):]
}

// filter passes on the lines that contain one of its words. It judges a very long line piece by piece.
type filter struct {
	words   []string
	matches *source
	line    []byte
}

func (f *filter) feed(data []byte) {
	for piece := range bytes.Lines(data) {
		f.line = append(f.line, piece...)
		if piece[len(piece)-1] == '\n' || len(f.line) >= maxHeld {
			f.flush()
		}
	}
}

func (f *filter) flush() {
	inLine := func(word string) bool { return bytes.Contains(f.line, []byte(word)) }
	if len(f.line) > 0 && slices.ContainsFunc(f.words, inLine) {
		f.matches.feed(append(bytes.TrimSuffix(f.line, []byte("\n")), '\n'))
	}
	f.line = f.line[:0]
}
