package launcher

import (
	"context"
	"io"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/internal/job"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster"
	"github.com/gorun-hpc/gorun/launcher/internal/fleet"
)

// open finds this gorun's part in the job. It returns the fleet to coordinate
// or, if another gorun coordinates, the stream that leads there.
func open(ctx context.Context, spec *job.Spec, log zerolog.Logger) (fleet.Fleet, io.ReadWriteCloser, error) {
	choice, err := cluster.Choose(spec)
	if err != nil {
		return nil, nil, err
	}
	log.Debug().Msgf("agents: %v", choice)
	return choice.Open(ctx, log)
}
