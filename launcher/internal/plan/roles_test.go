package plan_test

import (
	"os"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil/fakesysfs"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/place"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/rankenv"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/survey"
	"github.com/gorun-hpc/gorun/launcher/job"
)

func TestRanksAreCountedWithinTheirRole(t *testing.T) {
	machine := fakesysfs.New(t)
	var specs []*job.Spec
	var nodes []jobplan.Node
	for _, role := range []string{"trainer", "reader", "trainer"} {
		spec := specOf(t, machine, "torchrun --nnodes 3 --nproc-per-node 2 --role "+role+" true")
		found, err := new(survey.Surveyor).Take(t.Context(), spec, os.Environ())
		if err != nil {
			t.Fatal(err)
		}
		specs, nodes = append(specs, spec), append(nodes, jobplan.Node{Survey: found})
	}
	p, err := place.Ranks(specs[0], nodes)
	if err != nil {
		t.Fatal(err)
	}
	for node, want := range []string{"0/4 1/4", "0/2 1/2", "2/4 3/4"} {
		launches, err := rankenv.Launches(specs[node], &p, jobplan.Attempt{},
			rankenv.Site{Node: node, Survey: nodes[node].Survey})
		got := outcome(launches, err, func(l *jobplan.Launch) string {
			return l.Getenv("ROLE_RANK") + "/" + l.Getenv("ROLE_WORLD_SIZE")
		})
		if got != want {
			t.Errorf("node %d: got %q, want %q", node, got, want)
		}
	}
}
