package ccltest

import "github.com/gorun-hpc/gorun/ccl"

// Input returns the buffer that the operation reads on this rank, which may be empty.
func (t *Trial) Input() ccl.Buffer { return t.src }
