package pmi

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
)

// Greet answers the first message of a client that has come through PMI_PORT,
// and returns its rank, which is its PMI_ID. [Serve] takes over from there.
func Greet(stream io.ReadWriter, size int, isLocal func(rank int) bool) (int, error) {
	// The client waits for the answer, so nothing stays in the buffer.
	line, err := readLine(bufio.NewReaderSize(stream, MaxLine))
	if err != nil {
		return 0, err
	}
	r, err := parse(line)
	if err != nil {
		return 0, err
	}
	rank, err := strconv.Atoi(r["pmiid"])
	if r["cmd"] != "initack" || err != nil || !isLocal(rank) {
		return 0, fmt.Errorf("%w: %.60q names no rank of this node", ErrProtocol, line)
	}
	_, err = fmt.Fprintf(stream, "cmd=initack\ncmd=set size=%d\ncmd=set rank=%d\ncmd=set debug=0\n", size, rank)
	return rank, err
}
