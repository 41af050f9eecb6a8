package launcher

import (
	"context"
	"io"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/internal/job"
	"github.com/gorun-hpc/gorun/launcher/internal/fleet"
)

// open finds this gorun's part in the job. It returns the fleet to coordinate
// or, if another gorun coordinates, the stream that leads there.
func open(_ context.Context, _ *job.Spec, _ zerolog.Logger) (fleet.Fleet, io.ReadWriteCloser, error) {
	nodes, err := fleet.Single(job.Host{})
	return nodes, nil, err
}
