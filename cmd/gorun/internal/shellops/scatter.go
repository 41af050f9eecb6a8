package shellops

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// headerSize is that of the number of lines, which goes before them.
const headerSize = 8

// Scatter divides the lines of root's in into blocks, and copies each to the out of one rank, in rank order.
// The others do not read in.
func (r *Rank) Scatter(ctx context.Context, root int, in io.Reader, out io.Writer) error {
	if r.index == root {
		lines, err := countLines(in)
		if err != nil {
			return job.Errorf(exitFailed, "keep the input in TMPDIR: %w", err)
		}
		defer lines.Close()
		in = lines
	}
	return r.fromRoot(ctx, "scatter", root, in, &block{out: out, index: uint64(r.index), size: uint64(r.size)})
}

// countLines copies in to an unnamed file, after a header with the number of its lines.
func countLines(in io.Reader) (*os.File, error) {
	file, err := os.CreateTemp("", "gorun-scatter-")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(file.Name()) // it lasts as long as the descriptor
	var counter lineCounter
	if _, err = io.Copy(io.MultiWriter(io.NewOffsetWriter(file, headerSize), &counter), in); err == nil {
		_, err = file.WriteAt(binary.LittleEndian.AppendUint64(nil, counter.ended+counter.open), 0)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// lineCounter counts lines. open is 1 while the last has no end.
type lineCounter struct{ ended, open uint64 }

func (c *lineCounter) Write(data []byte) (int, error) {
	c.ended += uint64(bytes.Count(data, []byte("\n")))
	if len(data) > 0 {
		c.open = 1
		if data[len(data)-1] == '\n' {
			c.open = 0
		}
	}
	return len(data), nil
}

// block takes what countLines wrote, and passes on one rank's lines. The first ranks get one more than the rest.
type block struct {
	out         io.Writer
	index, size uint64

	begun bool
	// skip and take count down the lines before the block, and in it.
	skip, take uint64
}

func (b *block) Write(data []byte) (int, error) {
	written := len(data)
	if !b.begun {
		if len(data) < headerSize {
			return 0, fmt.Errorf("the root sent %d bytes in place of a header", len(data))
		}
		lines := binary.LittleEndian.Uint64(data)
		start := func(index uint64) uint64 { return index*(lines/b.size) + min(index, lines%b.size) }
		b.begun, b.skip, b.take, data = true, start(b.index), start(b.index+1)-start(b.index), data[headerSize:]
	}
	data = data[lengthOf(data, &b.skip):]
	_, err := b.out.Write(data[:lengthOf(data, &b.take)])
	return written, err
}

// lengthOf returns how much of data its first lines take up, and counts down those that end in it.
func lengthOf(data []byte, lines *uint64) (length int) {
	for ; *lines > 0; *lines-- {
		end := bytes.IndexByte(data[length:], '\n')
		if end < 0 {
			return len(data)
		}
		length += end + 1
	}
	return length
}
