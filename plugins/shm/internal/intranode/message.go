package intranode

// Posts and notes are both small messages: a header that starts a cache line
// and begins with the word that the reader waits on, and then a body.

import (
	"sync/atomic"
	"unsafe"
)

const (
	headerSize = 32
	// leastMove is the size from which move beats copy.
	leastMove = 512
	// polledLines is the most lines that a reader fetches along with the word. Fetching
	// more would take them from the writer again and again.
	polledLines = 4
)

// dataOffset returns where in a body data of that size lies: small data shares
// the header's line, and the rest is aligned for vector instructions.
func dataOffset(size int) int {
	if size <= linePair-headerSize {
		return 0
	}
	return cacheLine - headerSize
}

// extent returns the length of a message with data of that size.
func extent(size int) int { return headerSize + dataOffset(size) + size }

// fill copies data into a body.
func fill(body, data []byte) {
	if body = body[dataOffset(len(data)):]; len(data) < leastMove {
		copy(body, data)
	} else {
		move(body, data)
	}
}

// arrives reports whether a message's word gets a value within so many more checks.
// It fetches the data, of an expected size, without waiting for one line after another.
func arrives(word *atomic.Uint64, value uint64, size, checks int) bool {
	rest := extent(size) - cacheLine
	polled := rest > 0 && rest <= (polledLines-1)*cacheLine
	for {
		if polled {
			fetch(unsafe.Add(unsafe.Pointer(word), cacheLine), rest)
		}
		if word.Load() == value {
			break
		}
		if checks--; checks < 0 {
			return false
		}
		pause()
	}
	if rest > 0 && !polled {
		fetch(unsafe.Add(unsafe.Pointer(word), cacheLine), rest)
	}
	return true
}
