package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	allocation = "SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-2] "
	stepTask   = allocation + "SLURM_STEP_ID=0 SLURM_STEP_NODELIST=n[1-2] SLURM_STEP_TASKS_PER_NODE=1(x2) " +
		"SLURM_NODEID=1 "
	insideRank = "GORUN_JOB_ID=x "
)

func TestChoose(t *testing.T) {
	file := filepath.Join(t.TempDir(), "hosts")
	if err := os.WriteFile(file, []byte("a slots=2\nb slots=3\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	plain := func(*job.Spec) {}
	mpirun := func(s *job.Spec) { s.Style = job.StyleMpirun }
	listed := func(list string) func(*job.Spec) {
		return func(s *job.Spec) { s.Nodes.Hosts, _ = hostfile.ParseList(list) }
	}
	torchrun := func(nodes, rank int, backend, endpoint string) func(*job.Spec) {
		return func(s *job.Spec) {
			s.Style = job.StyleTorchrun
			s.Rendezvous = job.Rendezvous{MinNodes: nodes, MaxNodes: nodes, NodeRank: rank, Backend: backend,
				Endpoint: endpoint}
		}
	}
	for _, c := range []struct {
		variables string
		flags     func(*job.Spec)
		want      string
	}{
		{"", plain, "local [:0]"},
		{"", listed("localhost:2,127.0.0.1"), "local, by -H [localhost:3]"},
		{"", listed("a:2,b"), "ssh, by -H [a:2 b:1]"},
		{"", listed("kim@localhost"), "ssh, by -H"},
		{"", func(s *job.Spec) { listed("b")(s); s.Nodes.HostFile = file }, "ssh, by -H [b:3]"},
		{"", func(s *job.Spec) { listed("c")(s); s.Nodes.HostFile = file },
			"-H names c, which is not in"},
		{"HYDRA_HOST_FILE=" + file, mpirun, "ssh, by HYDRA_HOST_FILE [a:2 b:3]"},
		{"HYDRA_HOST_FILE=" + file + " " + insideRank, mpirun, "local"},
		{"OMPI_MCA_orte_set_default_slots=4", listed("a,b"), "ssh, by -H [a:4 b:4]"},
		{"LSB_HOSTS=a", plain, "ssh, by LSB_HOSTS"},

		{allocation, plain, "srun, by SLURM_JOB_NODELIST [n1:0 n2:0]"},
		{allocation, listed("n2"), "srun, by -H [n2:0]"},
		{allocation, listed("n2,other"), "ssh, by -H"},
		{allocation, listed("localhost"), "local"},
		{allocation, func(s *job.Spec) { s.Nodes.Rsh = "ssh" }, "ssh, by SLURM_JOB_NODELIST"},
		{allocation + insideRank, plain, "local"},
		{allocation, torchrun(0, -1, "", ""), "local"},
		{stepTask, mpirun, "rendezvous, by SLURM_STEP_NODELIST, at n1:16560, as node 1 [n1:0 n2:0]"},
		{stepTask + insideRank, plain, "local"},
		{stepTask + "SLURM_STEP_ID=4294967290", plain, "srun"},
		{stepTask + "SLURM_PTY_PORT=1", plain, "srun"},
		{stepTask + "SLURM_STEP_NODELIST=n2 SLURM_STEP_TASKS_PER_NODE=1", plain, "local"},
		{stepTask + "SLURM_STEP_TASKS_PER_NODE=1,2", plain, "srun started 2 copies of gorun on host n2"},
		{stepTask, torchrun(1, -1, "", ""), "local"},

		{stepTask, torchrun(2, -1, "", ""), "rendezvous, by --nnodes, at n1:29500, as node 1"},
		{"", torchrun(2, 1, "", "a"), "rendezvous, by --nnodes, at a:29500, as node 1"},
		{"", torchrun(2, 1, "c10d", "a"), "rendezvous, by --nnodes, at a:29400 ["},
		{"", torchrun(2, -1, "c10d", "[fd00::1]:7"), "rendezvous, by --nnodes, at [fd00::1]:7 ["},
		{"", torchrun(2, -1, "c10d", "a:0"), `--rdzv-endpoint "a:0": want HOST or HOST:PORT`},
		{"", torchrun(2, 2, "", "a"), "this is node 2, but --nnodes is 2"},
		{"JOB_COMPLETION_INDEX=3", torchrun(4, -1, "", "a"), "rendezvous, by --nnodes, at a:29500, as node 3"},
		{"JOB_COMPLETION_INDEX=3", plain, "local"},
	} {
		spec := job.Defaults()
		spec.Environ = strings.Fields(c.variables)
		c.flags(&spec)
		choice, err := Choose(spec)
		var names []string
		for _, h := range choice.Hosts {
			names = append(names, fmt.Sprint(h.Name, ":", h.Slots))
		}
		got := fmt.Sprint(choice, " ", names)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%s with %+v:\n got %s\nwant %s", c.variables, spec.Nodes, got, c.want)
		}
	}
}
