package textfile

import (
	"bufio"
	"bytes"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Scan is [Lines] for a stream, whose lines may have limit bytes. It changes nothing inside a line.
func Scan(stream io.Reader, limit int) *bufio.Scanner {
	lines := bufio.NewScanner(transform.NewReader(stream, &eager{Transformer: unicode.BOMOverride(transform.Nop)}))
	lines.Buffer(nil, limit)
	afterCR := false
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		start := 0
		if afterCR && bytes.HasPrefix(data, []byte("\n")) {
			start = 1
		}
		line, advance := data[start:], len(data)
		if end := bytes.IndexAny(line, "\r\n"); end >= 0 {
			line, advance, afterCR = line[:end], start+end+1, line[end] == '\r'
		} else if !atEOF || len(line) == 0 {
			return 0, nil, nil
		}
		return advance, bytes.TrimSuffix(bytes.TrimPrefix(line, []byte("\ufeff")), []byte("\x1a")), nil
	})
	return lines
}

// eager keeps a first line of one character from waiting for the third byte of a byte order mark.
type eager struct {
	transform.Transformer
	begun bool
}

func (e *eager) Transform(dst, src []byte, atEOF bool) (int, int, error) {
	if !e.begun && len(src) > 0 && src[0] < utf8.RuneSelf {
		e.Transformer = transform.Nop
	}
	e.begun = e.begun || len(src) > 0
	return e.Transformer.Transform(dst, src, atEOF)
}
