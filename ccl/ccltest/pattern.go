package ccltest

import (
	"bytes"

	"github.com/gorun-hpc/gorun/internal/reduce/serial"
)

// period is a prime, so that a misplaced share or chunk does not match by chance.
const period = 1021

// Reduced stands for the reduction of all ranks in [Pattern.Wrong].
const Reduced = -1

// Pattern gives each rank an input that repeats, so that large buffers are quick to fill and check.
type Pattern struct {
	c Case
	// periods holds one period of each rank's input, and reduced of their reduction.
	periods [][]byte
	reduced []byte
}

// NewPattern uses the case's kind, type, reduction and seed.
func NewPattern(c Case, ranks int) Pattern {
	p := Pattern{c: c}
	for rank := range ranks {
		p.periods = append(p.periods, c.input(rank, ranks, period))
	}
	if c.Kind.Reduces() {
		p.reduced = serial.Reduce(c.Type, c.Reduction, p.periods)
	}
	return p
}

// Fill writes the start of a rank's input.
func (p Pattern) Fill(data []byte, rank int) {
	for len(data) > 0 {
		data = data[copy(data, p.periods[rank]):]
	}
}

// Wrong counts the elements of got that differ from a rank's input, or the reduction, from element offset on.
func (p Pattern) Wrong(got []byte, rank, offset int) (wrong int) {
	whole, width := p.reduced, p.c.Type.Size()
	if rank != Reduced {
		whole = p.periods[rank]
	}
	for want := whole[offset%period*width:]; len(got) > 0; want = whole {
		n := min(len(want), len(got))
		if !bytes.Equal(got[:n], want[:n]) {
			for i := range n / width {
				if !p.c.matches(got, want, i, len(p.periods)) {
					wrong++
				}
			}
		}
		got = got[n:]
	}
	return wrong
}
