package place

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// TestSpawned starts no process, so it can ask for counts that would bring a machine down.
func TestSpawned(t *testing.T) {
	for name, c := range map[string]struct {
		cpus, slots, universe, ranks int
		strict                       bool
		hosts                        []job.Host
		// want is how many ranks then run on a and b, or a part of the refusal. One runs on a at first.
		want string
	}{
		"free slots in order":     {slots: 3, ranks: 3, want: "[3 1]"},
		"evenly beyond the slots": {slots: 1, ranks: 5, want: "[3 3]"},
		"a named host":            {ranks: 2, hosts: []job.Host{{Name: "b"}}, want: "[1 2]"},
		"the parent's host":       {ranks: 2, hosts: []job.Host{{Name: "localhost"}}, want: "[3 0]"},
		"a stranger":              {ranks: 1, hosts: []job.Host{{Name: "c"}}, want: "no host c"},
		"up to the default limit": {cpus: 2, ranks: 63, want: "[32 32]"},
		"past the default limit":  {cpus: 2, ranks: 64, want: "room for 63 more ranks, and it asks for 64"},
		"a runaway":               {cpus: 2, ranks: math.MaxInt32, want: "the limit on a is 32 (to raise it"},
		"four for each CPU":       {cpus: 64, ranks: 5000, want: "the limit on a is 256"},
		"slots raise the limit":   {slots: 100, ranks: 199, want: "[100 100]"},
		"-usize raises the limit": {universe: 200, ranks: 199, want: "[100 100]"},
		"but not past gorun's":    {universe: 10000, ranks: 9000, want: "the limit on a is 4096"},
		"a program cannot raise it": {ranks: 33, hosts: []job.Host{{Name: "b", Slots: 99}, {Name: "b"}},
			want: "for 32"},
		"--nooversubscribe": {slots: 2, strict: true, ranks: 4, want: "room for 3 more"},
	} {
		spec := &job.Spec{}
		spec.Collectives.Universe, spec.Layout.NoOversubscribe = c.universe, c.strict
		survey := jobplan.Survey{CPUs: make([]int, c.cpus)}
		nodes := []jobplan.Node{
			{Host: job.Host{Name: "a", Slots: c.slots}, Survey: survey},
			{Host: job.Host{Name: "b", Slots: c.slots}, Survey: survey},
		}
		running := []int{1, 0}
		placed, err := Spawned(spec, nodes, running, &job.Program{Ranks: c.ranks, Hosts: c.hosts}, 0)
		if got := fmt.Sprint(running, err); !strings.Contains(got, c.want) || err == nil && len(placed) != c.ranks {
			t.Errorf("%s: placed %d and got %s, want %s", name, len(placed), got, c.want)
		}
	}
}
