package cluster_test

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
)

func TestGorunsTakeFreeSlots(t *testing.T) {
	const twoEach = "SLURM_NTASKS=6 SLURM_TASKS_PER_NODE=2(x3)"
	// Each step is a job's flags with its hosts and, if it has moved, its slots, or the number of a step that ends.
	for _, c := range []struct{ slots, steps string }{
		{twoEach, "-n 1 > n1 []; -n 2 > n1 n2 [[1] [0]]; -n 3 > n2 n3 n3 [[1] [0 1]]; -n 2 > n1 n2 [[2] [2]]; " +
			"1; -n 1 > n1 [[1]]"},
		{twoEach, "-n 1 > n1 []; --nodes 1 -n 2 > n2 n2 [[0 1]]; --nodes 2 -n 2 > n1 n3 [[1] [0]]"},
		{twoEach, "--map-by node -n 2 > n1 n2 []; -N 2 -n 2 > n3 n3 [[0 1]]; -H n1 -n 1 > n1 []"},
		{"", "-n 1 > n1 []; -n 1 > n2 [[0]]; --nodes 1 > n3 [[0]]; -n 1 > n1 [[1]]; -N 1 > n1 n2 n3 []"},
	} {
		variables := "SLURM_JOB_NODELIST=n[1-3] SLURM_JOB_ID=" + rand.Text() + " " + c.slots
		var releases []func()
		for step := range strings.SplitSeq(c.steps, "; ") {
			flags, want, starts := strings.Cut(step, " > ")
			if !starts {
				releases[step[0]-'0']()
				continue
			}
			choice, err := choose(variables, "gorun "+flags+" x")
			releases = append(releases, choice.TakeSlots())
			t.Cleanup(releases[len(releases)-1])
			check(t, c.steps+": "+flags, fmt.Sprint(hostsOf(choice, err), " ", choice.Spec.Layout.Seats), want)
		}
	}
}
