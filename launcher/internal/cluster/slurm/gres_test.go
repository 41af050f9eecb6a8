package slurm

import (
	"strings"
	"testing"
)

func TestGresVariables(t *testing.T) {
	const all = "SLURM_GPUS_PER_SOCKET=1"
	for requests, want := range map[string]string{
		"":                                  "",
		"N/A|N/A|gres:gpu:2,gres:scratch:5": "",
		"gres:gpu:0|N/A|N/A":                "",
		"gres:gpu:4|N/A|N/A":                all,
		"N/A|cpu=4,gres/gpu:a100=1|N/A":     all,
		"gres/gpu:4|N/A|gres/gpu:2,gres/scratch:5": all + " SLURM_GRES=scratch:5",
	} {
		if got := strings.Join(gresVariables(requests), " "); got != want {
			t.Errorf("%s: got %q, want %q", requests, got, want)
		}
	}
}
