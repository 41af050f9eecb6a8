package torchstore

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"time"
)

// query is a request's first byte. Numbers follow it as 8 bytes in the machine's
// order, and strings and lists as their length and their contents.
type query byte

// The queries, as torch numbers them from 2.2 on.
const (
	queryValidate query = iota
	querySet
	queryCompareSet
	queryGet
	queryAdd
	queryCheck
	queryWait
	queryCountKeys
	queryDelete
	queryAppend
	queryMultiGet
	queryMultiSet
	queryCancelWait
	queryPing
	queryPush
	queryPop
	queryQueueLength
	queryListKeys
	queryBarrier
)

const (
	// magic follows queryValidate.
	magic = 0x3C85F7CE
	// maxLength bounds strings and lists, far above what torch's own server takes.
	maxLength = 1 << 30
)

var errProtocol = errors.New("not a request to torch's store")

// request holds the arguments of any query.
type request struct {
	query        query
	keys, values []string
	number       int64
}

// decoder reads one client's requests. After an error it reads only zeros.
type decoder struct {
	conn net.Conn
	in   *bufio.Reader
	err  error
	// shift is 1 for torch before 2.2, which lacks queryValidate and so numbers the others one lower.
	shift query
}

// newDecoder waits for the client's first request, which shows its version.
func newDecoder(conn net.Conn) *decoder {
	d := &decoder{conn: conn, in: bufio.NewReader(conn), shift: 1}
	validation := binary.NativeEndian.AppendUint32([]byte{byte(queryValidate)}, magic)
	if first, err := d.in.Peek(1); err == nil && first[0] == validation[0] {
		if head, _ := d.in.Peek(len(validation)); string(head) == string(validation) { // the next read repeats an error
			d.shift = 0
		}
	}
	return d
}

func (d *decoder) next() (request, error) {
	r := request{query: read[query](d) + d.shift}
	switch r.query {
	case queryCountKeys, queryCancelWait, queryListKeys:
	case queryValidate, queryPing:
		r.number = int64(read[uint32](d))
	case queryGet, queryDelete, queryPop, queryQueueLength:
		r.keys = []string{d.text()}
	case querySet, queryPush:
		r.keys, r.values = []string{d.text()}, []string{d.text()}
	case queryAppend:
		r.keys = []string{d.text()}
		if d.shift == 1 && d.paused() {
			r.query = queryDelete
		} else {
			r.values = []string{d.text()}
		}
	case queryCompareSet:
		r.keys, r.values = []string{d.text()}, []string{d.text(), d.text()}
	case queryAdd, queryBarrier:
		r.keys, r.number = []string{d.text()}, read[int64](d)
	case queryCheck, queryWait, queryMultiGet, queryMultiSet:
		for count := d.length(); count > 0 && d.err == nil; count-- {
			r.keys = append(r.keys, d.text())
			if r.query == queryMultiSet {
				r.values = append(r.values, d.text())
			}
		}
	default:
		return r, errProtocol
	}
	return r, d.err
}

// paused reports whether the client has stopped sending. Nothing else tells torch
// 2.0, which deletes a key and awaits the answer, from 2.1, which uses the same
// number to append, and sends the value along with the key.
func (d *decoder) paused() bool {
	const pause = 250 * time.Millisecond
	_ = d.conn.SetReadDeadline(time.Now().Add(pause)) // on a closed connection, the read fails too
	_, err := d.in.Peek(1)
	_ = d.conn.SetReadDeadline(time.Time{})
	return errors.Is(err, os.ErrDeadlineExceeded)
}

func read[T query | uint32 | int64](d *decoder) (value T) {
	if d.err == nil {
		d.err = binary.Read(d.in, binary.NativeEndian, &value)
	}
	return value
}

func (d *decoder) length() int64 {
	n := read[int64](d)
	if n < 0 || n > maxLength {
		d.err = errProtocol
	}
	return n
}

// text takes memory as the bytes come, whatever length the client has claimed.
func (d *decoder) text() string {
	var text strings.Builder
	if n := d.length(); d.err == nil {
		_, d.err = io.CopyN(&text, d.in, n)
	}
	return text.String()
}
