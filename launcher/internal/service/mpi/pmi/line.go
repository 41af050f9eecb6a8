// Package pmi serves version 1 of the Process Management Interface, through
// which MPICH and its relatives find their peers.
//
// Each message is a line of key=value words that includes cmd=NAME. A request
// gets one reply, except that abort gets none.
package pmi

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/textio"
)

// The sizes that clients are told. MPICH 4.0 builds lines of 1,024 bytes and
// asserts that the first two leave over 256 for a value.
const (
	maxName  = 256
	maxKey   = 64
	maxValue = 1024
)

// MaxLine bounds a request, with its newline.
const MaxLine = 4096

// ErrProtocol is the cause of every error that is the client's fault.
var ErrProtocol = errors.New("broke the PMI protocol")

// request holds the words of a line.
type request map[string]string

// readLine returns io.EOF at the end of the input, and drops an unfinished line there.
func readLine(reader *bufio.Reader) (string, error) {
	line, err := reader.ReadSlice('\n')
	switch {
	case errors.Is(err, bufio.ErrBufferFull):
		return "", fmt.Errorf("%w: a line is over the limit of %d bytes", ErrProtocol, MaxLine)
	case err != nil:
		return "", io.EOF
	}
	return strings.TrimRight(string(line), "\r\n"), nil
}

var wordPattern = textio.Pattern(`(?:\\.|[^ \t])+`)

// parse splits a line at spaces and tabs. A word without "=" continues the
// value before it, since some clients do not escape the spaces in a message. A
// backslash keeps the next byte in its word; values go back to clients as they
// came, so it is not removed.
func parse(line string) (request, error) {
	r, last := request{}, ""
	for _, word := range wordPattern().FindAllString(line, -1) {
		key, value, isPair := strings.Cut(word, "=")
		_, repeated := r[key]
		switch {
		case isPair && key != "" && !repeated:
			r[key], last = value, key
		case last == "value" || last == "message" || last == "error_msg":
			r[last] += " " + word
		}
	}
	if r["cmd"] == "" && r["mcmd"] == "" {
		return nil, fmt.Errorf("%w: %.60q names no command", ErrProtocol, line)
	}
	return r, nil
}

// ProcessMapping returns the value of the key PMI_process_mapping, given each
// rank's node: blocks of (first node, nodes, ranks on each), which clients repeat
// until every rank is placed. It is empty if it would be too long.
func ProcessMapping(nodes []int) string {
	for _, placed := range [][]int{nodes, nodes[:period(nodes)]} {
		if text := mapping(placed); len(text) < maxValue-maxName {
			return text
		}
	}
	return ""
}

func mapping(nodes []int) string {
	type block struct{ first, nodes, each int }
	var blocks []block
	for start, end := 0, 0; start < len(nodes); start = end {
		for end < len(nodes) && nodes[end] == nodes[start] {
			end++
		}
		last := len(blocks) - 1
		if last >= 0 && blocks[last].each == end-start && blocks[last].first+blocks[last].nodes == nodes[start] {
			blocks[last].nodes++
		} else {
			blocks = append(blocks, block{nodes[start], 1, end - start})
		}
	}
	var text strings.Builder
	for _, b := range blocks {
		fmt.Fprintf(&text, ",(%d,%d,%d)", b.first, b.nodes, b.each)
	}
	return "(vector" + text.String() + ")"
}

// period returns the length of the shortest prefix whose repetition gives nodes.
func period(nodes []int) int {
	length := 1
	for !slices.Equal(nodes[length:], nodes[:len(nodes)-length]) {
		length++
	}
	return length
}
