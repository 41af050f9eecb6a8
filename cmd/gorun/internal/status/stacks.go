package status

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process/stack"
	"github.com/gorun-hpc/gorun/internal/textio"
)

// JobStacks is what gorun stacks shows.
type JobStacks struct {
	Job    agentapi.JobInfo `json:"job"`
	Stacks []stack.Group    `json:"stacks"`
	// Missing lists the ranks that have no stack.
	Missing []int `json:"missing,omitempty"`
}

// Stacks reads the stacks of the job that [Status] would describe.
func Stacks(ctx context.Context, prefix string, request agentapi.StacksRequest) (JobStacks, error) {
	var found JobStacks
	if err := askJob(ctx, prefix, statusLimit, agentapi.TypeDescribe.Frame(wire.None{}), &found.Job); err != nil {
		return found, err
	}
	err := askJob(ctx, found.Job.ID, statusLimit+stack.TimeLimit, agentapi.TypeStacks.Frame(request), &found.Stacks)
	found.Stacks = append([]stack.Group{}, found.Stacks...) // a list in JSON, even if it is empty
	for rank := range found.Job.Ranks {
		if !slices.ContainsFunc(found.Stacks, func(g stack.Group) bool { return g.Has(rank) }) {
			found.Missing = append(found.Missing, rank)
		}
	}
	return found, err
}

// Print writes about one screen, or with full every frame.
func (s JobStacks) Print(out io.Writer, full bool) error {
	text := heading(s.Job) + "\n" + stack.Format(s.Stacks, full)
	if len(s.Missing) > 0 {
		why := "not running, or on a node that does not answer (see gorun status)"
		if s.Job.Suspended {
			why = "not running, or on another node of this suspended job"
		}
		text += fmt.Sprintf("\n%s: %s\n", textio.NameRanks(s.Missing), why)
	}
	_, err := io.WriteString(out, text)
	return err
}
