package nodeset

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// SurveyHere starts an agent only to ask it about this node, as the coordinator does before an attempt.
func SurveyHere(ctx context.Context, parent spawn.Options, spec *job.Spec) (nodeproto.Surveyed, error) {
	stream, err := spawn.Start(parent)
	if err != nil {
		return nodeproto.Surveyed{}, fmt.Errorf("start the agent: %w", err)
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
		return nodeproto.Surveyed{}, cmp.Or(context.Cause(ctx), fmt.Errorf("survey this host: %w", err))
	case reply.Error != nil:
		return nodeproto.Surveyed{}, reply.Error
	}
	return reply, nil
}
