package launcher

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/place"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/survey"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// open finds this gorun's part in the job. It returns the fleet to coordinate
// or, if another gorun coordinates, the stream that leads there.
func open(ctx context.Context, spec *job.Spec, log zerolog.Logger) (nodeset.Fleet, io.ReadWriteCloser, error) {
	choice, err := cluster.Choose(*spec)
	if err != nil {
		return nil, nil, err
	}
	*spec = choice.Spec
	log.Debug().Msgf("agents: %v", choice)
	if warning := choice.Warning(); warning != "" {
		log.Warn().Msg(warning)
	}
	return choice.Open(ctx, log)
}

// preview prints the plan for --dry-run. It contacts no other node, and takes each to be like this one.
func preview(ctx context.Context, spec *job.Spec) error {
	choice, err := cluster.Choose(*spec)
	if err != nil {
		return err
	}
	spec = &choice.Spec
	found, err := new(survey.Surveyor).Take(ctx, spec, spec.Environ)
	if err != nil {
		return err
	}
	var nodes []jobplan.Node
	for _, host := range choice.Hosts {
		nodes = append(nodes, jobplan.Node{Host: host, Survey: found})
	}
	placed, err := place.Ranks(spec, nodes)
	if err != nil {
		return err
	}
	if warning := choice.Warning(); warning != "" {
		placed.Notes = append(placed.Notes, warning)
	}
	for _, note := range placed.Notes {
		fmt.Fprintln(os.Stderr, "gorun:", note)
	}
	if err := plan.Print(os.Stdout, spec, nodes, &placed); err != nil || choice.Mode == cluster.ModeLocal {
		return err
	}
	_, err = fmt.Printf("\nAgents start through %v. Other nodes are assumed to be like this one.\n", choice)
	return err
}
