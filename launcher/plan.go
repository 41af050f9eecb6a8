package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/plan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/place"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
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
	spec = &choice.Spec
	survey, err := surveyHere(ctx, parent, spec)
	if err != nil {
		return nil, err
	}
	var nodes []jobplan.Node
	for _, host := range choice.Hosts {
		nodes = append(nodes, jobplan.Node{Host: host, Survey: survey})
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

// surveyHere asks an agent, since only it knows the plugins that come with the job's gorun.
func surveyHere(ctx context.Context, parent spawn.Options, spec *job.Spec) (jobplan.Survey, error) {
	stream, err := spawn.Start(parent)
	if err != nil {
		return jobplan.Survey{}, fmt.Errorf("start the agent: %w", err)
	}
	defer stream.Close()
	peer := nodeproto.NewPeer(stream)
	defer context.AfterFunc(ctx, peer.Close)()
	peer.Send(nodeproto.TypeSurvey.Frame(nodeproto.Survey{Version: nodeproto.Version, Spec: spec}))
	var reply nodeproto.Surveyed
	answered := errors.New("the agent has answered")
	err = peer.Serve(nodeproto.Untimed, func(f wire.Frame) error {
		if !nodeproto.TypeSurveyed.Is(f) {
			return nil
		}
		return cmp.Or(f.Decode(&reply), answered)
	})
	switch {
	case !errors.Is(err, answered):
		return jobplan.Survey{}, cmp.Or(context.Cause(ctx), fmt.Errorf("survey this host: %w", err))
	case reply.Error != nil:
		return jobplan.Survey{}, reply.Error
	}
	return reply.Survey, nil
}
