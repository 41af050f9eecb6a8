package ssh

import (
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/job"
)

func TestRshCommand(t *testing.T) {
	for _, c := range []struct {
		rsh, variable, want string
	}{
		{"", "", "ssh|-T"},
		{`my-rsh -i "a b"`, "OMPI_MCA_plm_rsh_agent=other", "my-rsh|-i|a b"},
		{"", "OMPI_MCA_plm_rsh_agent=rsh : ssh", "rsh"},
		{"", "HYDRA_LAUNCH_EXTRA_ARGS=-p 2222", "ssh|-p|2222|-T"},
		{"", "HYDRA_LAUNCHER_EXTRA_ARGS=--external-launcher", "ssh|-T"},
	} {
		args, err := rshCommand(&job.Spec{Nodes: job.Nodes{Rsh: c.rsh}, Environ: []string{c.variable}})
		if got := strings.Join(args, "|"); got != c.want {
			t.Errorf("--rsh %q with %s: got %s, %v; want %s", c.rsh, c.variable, got, err, c.want)
		}
	}
}
