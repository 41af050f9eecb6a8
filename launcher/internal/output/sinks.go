package output

import (
	"bytes"
	"slices"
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
