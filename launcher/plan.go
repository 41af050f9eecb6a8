package launcher

import (
	"context"
	"fmt"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/place"
	"github.com/gorun-hpc/gorun/launcher/internal/preload"
)

// Plan is where a job's ranks would run.
type Plan struct {
	// Hosts names the host of each rank.
	Hosts   []string
	Backend string
	// Notes are the warnings that the job would give.
	Notes []string

	text string
}

// String returns what --dry-run prints.
func (p *Plan) String() string { return p.text }

// Plan places the ranks and starts none. It contacts no other node, and takes each to be like this one.
func (j *Job) Plan(ctx context.Context) (*Plan, error) {
	spec, parent, err := j.prepare()
	if err != nil {
		return nil, err
	}
	choice, err := cluster.Choose(*spec)
	if err != nil {
		return nil, err
	}
	release := choice.TakeSlots()
	release()
	spec = &choice.Spec
	if _, err := preload.List(spec); err != nil {
		return nil, err
	}
	parent.Env = spec.Environ
	here, err := nodeset.SurveyHere(ctx, parent, spec) // only an agent knows the plugins of the job's gorun
	if err != nil {
		return nil, err
	}
	var nodes []jobplan.Node
	for _, host := range choice.Hosts {
		nodes = append(nodes, jobplan.Node{Host: host, Survey: here.Survey})
	}
	placed, err := place.Ranks(spec, nodes)
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	if err := plan.Print(&text, spec, nodes, &placed); err != nil {
		return nil, err
	}
	if choice.Mode != cluster.ModeLocal {
		fmt.Fprintf(&text, "\nAgents start through %v. Other nodes are assumed to be like this one.\n", choice)
	}
	for _, spare := range choice.Spares {
		fmt.Fprintf(&text, "Host %s is a spare.\n", spare.Name)
	}
	p := &Plan{Backend: placed.Backend, Notes: placed.Notes, text: text.String()}
	if warning := choice.Warning(); warning != "" {
		p.Notes = append(p.Notes, warning)
	}
	for _, node := range placed.NodeOfRank() {
		p.Hosts = append(p.Hosts, placed.Nodes[node].Name)
	}
	return p, nil
}
