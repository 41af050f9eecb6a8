package plan_test

import (
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil/fakesysfs"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

func TestRanksAreCountedWithinTheirRole(t *testing.T) {
	machine := fakesysfs.New(t)
	var specs []*job.Spec
	var nodes []jobplan.Node
	for _, role := range []string{"trainer", "reader", "trainer"} {
		spec := specOf(t, machine, "torchrun --nnodes 3 --nproc-per-node 2 --role "+role+" true")
		survey, err := plan.Survey(t.Context(), spec)
		if err != nil {
			t.Fatal(err)
		}
		specs, nodes = append(specs, spec), append(nodes, jobplan.Node{Survey: survey})
	}
	p, err := plan.Place(specs[0], nodes)
	if err != nil {
		t.Fatal(err)
	}
	for node, want := range []string{"0/4 1/4", "0/2 1/2", "2/4 3/4"} {
		launches, err := plan.Launches(specs[node], &p, jobplan.Attempt{}, plan.Site{Node: node, Survey: nodes[node].Survey})
		got := outcome(launches, err, func(l *jobplan.Launch) string { return l.Getenv("ROLE_RANK") + "/" + l.Getenv("ROLE_WORLD_SIZE") })
		if got != want {
			t.Errorf("node %d: got %q, want %q", node, got, want)
		}
	}
}
