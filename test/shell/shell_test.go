// Package shell tests the subcommands that run inside a rank or watch a job, with real processes.
package shell

import (
	"testing"

	"github.com/gorun-hpc/gorun/internal/testenv"
	"github.com/gorun-hpc/gorun/internal/testenv/script"
)

func TestScripts(t *testing.T) {
	script.Run(t, "testdata", "ALLREDUCE="+testenv.Make(t, "bin/examples/allreduce"))
}
