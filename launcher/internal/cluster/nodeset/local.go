package nodeset

import (
	"context"
	"fmt"

	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// StartLocal starts this node's agent. Closing the node's stream returns once nothing of the job is left here.
func StartLocal(parent spawn.Options, host job.Host) (*Node, error) {
	agent, err := spawn.Start(parent)
	if err != nil {
		return nil, fmt.Errorf("start the agent: %w", err)
	}
	return &Node{Host: host, Local: true, Stream: agent}, nil
}

// Single is the fleet of a job on this machine alone. Its agent starts at once.
func Single(parent spawn.Options, host job.Host) (Fleet, error) {
	node, err := StartLocal(parent, host)
	if err != nil {
		return nil, err
	}
	return single{node}, nil
}

type single struct{ node *Node }

func (s single) Form(context.Context, int) ([]*Node, error) {
	select {
	case <-s.node.Stream.(*spawn.Agent).Done():
		return nil, job.Errorf(job.ExitInternal, "the job cannot restart without its agent")
	default:
		return []*Node{s.node}, nil
	}
}

func (single) Changes() <-chan Change { return nil }
func (s single) Close() error         { return s.node.Stream.Close() }
