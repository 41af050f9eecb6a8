package hang

import (
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

// BenchmarkStacks times the whole command on 64 ranks of one node. The agent keeps nothing from one call to the next.
func BenchmarkStacks(b *testing.B) {
	const ready = `import os, time; os.write(1, f"ready {os.environ['GORUN_JOB_ID']} 0\n".encode()); `
	for _, c := range []struct{ name, program string }{
		{"python", ready + "time.sleep(3600)"},
		{"torch", "import torch; " + ready + "torch.futures.Future().wait()"},
	} {
		b.Run(c.name, func(b *testing.B) {
			j := start(b, "-np", "64", testutil.Peer(b, "torch/bin/python"), "-c", c.program)
			for range 64 {
				j.ready(1)
			}
			for b.Loop() {
				j.ask("stacks").Want(0, `ranks 0-63: (.*\n)+ -> <module> at <string>:1`)
			}
		})
	}
}
