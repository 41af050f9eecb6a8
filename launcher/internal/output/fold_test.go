package output

import (
	"strings"
	"testing"
	"time"
)

func TestFolding(t *testing.T) {
	for _, c := range []struct{ name, writes, want string }{
		{"ranges", "[2] a\n[0] a\n|[1] a\n[5] a\n[5] b\n", "[0-2,5] a\n[5] b\n"},
		{"repeats", "[0] a\n[0] a\n[1] a\n", "[0-1] a\n[0] a\n"},
		{"each rank's order", "[0] a\n[0] b\n[1] b\n[1] a\n", "[0] a\n[0-1] b\n[1] a\n"},
		{"a message", "[0] a\ngorun: hm\n[1] a\n", "[0] a\ngorun: hm\n[1] a\n"},
		{"a line in pieces", "[0] a\n[1] see |[0] a\n[2] a\n", "[0] a\n[1] see [0] a\n[2] a\n"},
		{"text like a tag", "[0] [7] a\n[1] [7] a\n[0] \n[1] \n", "[0-1] [7] a\n[0-1] \n"},
	} {
		var got strings.Builder
		f := newFolder(func(data []byte) { got.Write(data) })
		for piece := range strings.SplitSeq(c.writes, "|") {
			f.put([]byte(piece))
		}
		f.flush()
		if got.String() != c.want {
			t.Errorf("%s: got %q, want %q", c.name, &got, c.want)
		}
	}
}

func TestFoldedLinesComeWithoutAFlush(t *testing.T) {
	written := make(chan int, 2)
	f := newFolder(func(data []byte) { written <- len(data) })
	f.put([]byte("[0] " + strings.Repeat("x", maxFolding) + "\n"))
	if len(written) != 1 || <-written != maxFolding+5 {
		t.Fatal("more than the limit was held back")
	}
	f.put([]byte("[0] a\n"))
	select {
	case <-written:
	case <-time.After(time.Minute):
		t.Error("the line is still held")
	}
}
