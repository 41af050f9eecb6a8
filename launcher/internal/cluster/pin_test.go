package cluster_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/cmdline"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/place"
)

func choose(variables, line string) (cluster.Choice, error) {
	spec, err := cmdline.Parse(cmdline.Invocation{Args: strings.Fields(line), Environ: strings.Fields(variables)})
	if err != nil {
		return cluster.Choice{}, err
	}
	return cluster.Choose(spec)
}

// hostsOf returns each rank's host, or the error.
func hostsOf(c cluster.Choice, err error) string {
	var nodes []jobplan.Node
	for _, h := range c.Hosts {
		nodes = append(nodes, jobplan.Node{Host: h, Survey: jobplan.Survey{
			CPUs: []int{0}, Cores: [][]int{{0}}, PerNode: c.Spec.Layout.PerNode,
		}})
	}
	var p jobplan.Plan
	if err == nil {
		p, err = place.Ranks(&c.Spec, nodes)
	}
	if err != nil {
		return "error: " + err.Error()
	}
	var hosts []string
	for _, node := range p.NodeOfRank() {
		hosts = append(hosts, p.Nodes[node].Name)
	}
	return strings.Join(hosts, " ")
}

func check(t *testing.T, name, got, want string) {
	t.Helper()
	part, isError := strings.CutPrefix(want, "error: ")
	if got != want && (!isError || !strings.HasPrefix(got, "error: ") || !strings.Contains(got, part)) {
		t.Errorf("%s:\n got %s\nwant %s", name, got, want)
	}
}

func write(t *testing.T, name, text string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestPinnedHosts(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "ranks", "rank 0=b slot=0\nrank 1=a slot=0\nrank 2=B\n")
	write(t, "relative", "rank 0=+n2\nrank 1=+n0\n")
	write(t, "lines", "b slots=2\na\na\nb\nc\n")
	write(t, "one", "a\n")
	write(t, "two", "b\nc max_slots=1\n")
	const allocation = "SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-3]"
	for _, c := range []struct{ variables, line, want string }{
		{"", "mpirun -rf ranks x", "b a b"},
		{"", "mpirun -rf ranks -np 1 x", "b"},
		{"", "mpirun -rf ranks -np 1 x : -np 2 y", "b a b"},
		{"", "mpirun -rf ranks -H a,c,b,d --spares 1 x", "b a b"},
		{"", "mpirun -rf ranks -np 4 x", "error: ranks has no line for rank 3"},
		{"", "mpirun -rf ranks x : y", "error: x needs -np"},
		{"", "mpirun -rf ranks -H b x", "error: ranks:2: a is not among the job's hosts"},
		{"", "mpirun -rf ranks -np 1 x : -H a -np 1 y", "error: cannot have hosts of its own"},
		{"", "mpirun -rf relative -H a,b,c x", "c a"},
		{allocation, "gorun -rf relative x", "n3 n1"},
		{"", "mpirun -rf relative -H a,b x", "error: relative:1: +n2 is beyond the job's hosts, which end at +n1"},

		{"", "mpirun --hostfile lines --map-by seq x", "b a a b c"},
		{"", "mpirun --hostfile lines --map-by seq -np 1 x : -np 3 y", "b a a b"},
		{"", "mpirun --map-by seq --hostfile one x : --hostfile lines -np 2 y", "a b a"},
		{"", "mpirun -H a,b,a --map-by seq -np 4 x", "error: each of its 4 ranks, and 3 are left"},

		{"", "mpirun -H a -np 1 x : -H b,c -np 2 y", "a b c"},
		{"", "mpirun -H a,b -np 2 x : -H a,b -np 2 y", "a b a b"},
		{"", "mpirun -H a:2,b:2 -np 1 x : -H a:2,b:2 -np 2 y", "a a b"},
		{"", "mpirun -H a,b -np 1 x : -H c -np 1 y : -H a -np 1 z", "a c a"},
		{"", "mpirun -H a:2 x : -H b:3 y", "a a b b b"},
		{"", "mpirun -np 1 -H a x : -H a -np 2 y : -host b z", "a a a b"},
		{"", "mpirun --map-by node -H a -np 1 x : -H b:2,c:2 -np 3 y", "a b c b"},
		{"", "mpirun -N 2 -H a -np 1 x : -H b,c -np 3 y", "a b b c"},
		{"", "mpirun -N 2 -H a -np 1 x : -H a -np 2 y", "error: y: 2 ranks are too many"},
		{"", "mpirun --nooversubscribe -H a:1 -np 1 x : -H b:1 -np 2 y", "error: under --nooversubscribe"},
		{"", "gorun --hostfile one -np 1 x : --hostfile two -np 4 y", "a b b b c"},
		{"", "gorun -H d -np 1 x : --hostfile two -np 2 y", "d b c"},
		{"", "gorun --hostfile lines -H c -np 1 x : -H a -np 1 y", "c a"},
		{"", "gorun -H a -np 1 x : -H b:2 -np 1 y : -np 1 z", "a b b"},
		{allocation, "gorun -np 2 x : -H n3 -np 1 y", "n1 n2 n3"},

		{"", "mpirun --nolocal -H localhost:4,a,b x", "a b"},
		{"", "mpirun --nolocal x", "error: leaves no host"},
		{allocation, "gorun --exclude n[1-2] -np 2 x", "n3 n3"},
		{allocation, "gorun --nodes 2 x", "n1 n2"},
		{allocation + " SLURM_NTASKS=12 SLURM_TASKS_PER_NODE=4(x3)", "gorun --nodes 2 -n 3 x", "n1 n1 n2"},
		{allocation, "gorun --nodes 4 x", "error: --nodes 4 asks for more than the job's 3"},
	} {
		check(t, c.line, hostsOf(choose(c.variables, c.line)), c.want)
	}
}

func TestRankFileForms(t *testing.T) {
	t.Chdir(t.TempDir())
	for text, want := range map[string]string{
		"\ufeff# two\r\n\r\nrank 1=a slot=0 # last\r\nrank 0=b slot=0": "b a",
		"RANK\t0 = b\u00a0Slot = 0 , 0\n  rank 01=a slots=*  \n":       "b a",
		"":                              "error: places no rank",
		"a slots=2\n":                   "error: f:1: unexpected \"a slots=2\": write one rank a line",
		"rank 1=a\n":                    "error: no line for rank 0",
		"rank 0=a\n\nrank 0=b\n":        "error: f:3: line 1 places rank 0 too",
		"rank 0-99999999999=a\n":        "error: f:1: the rank is",
		"rank 0=n[1-99999999999]\n":     "error: f:1: \"n[1-99999999999]\" is not a host name",
		"rank 0=-oProxyCommand\n":       "error: is not a host name",
		"rank 0=+nx\n":                  "error: f:1: \"+nx\" is no relative host",
		"rank 0=a slot=0-99999999999\n": "error: f:1: slot=0-99999999999: want cores below 8192",
		"rank 0=a slot=0 1\n":           "error: f:1: unexpected \"1\"",
		"rank 0=a slot=\n":              "error: f:1: unexpected",
		"rank 0=a\nrank 1=a slot=0,1\n": "error: f:2: slot=0,1: there is no core 1",
	} {
		write(t, "f", text)
		check(t, fmt.Sprintf("%q", text), hostsOf(choose("", "gorun -rf f x")), want)
	}
}
