package rendezvous

import (
	"context"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Replace agrees if enough nodes are left. The server's own node cannot be spared.
func (s *server) Replace(bad []*nodeset.Node) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.suffice(bad) && !slices.Contains(bad, &s.members[0].Node)
}

// suffice reports whether the job has enough nodes without these, counting those that wait.
func (s *server) suffice(bad []*nodeset.Node) bool {
	s.forgetLost()
	good := slices.DeleteFunc(slices.Clone(s.members), func(m *client) bool { return slices.Contains(bad, &m.Node) })
	return len(good)+len(s.waiting) >= s.MinNodes
}

// checkHealth is for a node that comes to a job which is under way, and would have its ranks stopped to make room.
func (m *Meeting) checkHealth(ctx context.Context, parent spawn.Options) error {
	found, err := nodeset.SurveyHere(ctx, parent, m.spec)
	if err != nil || found.Unhealthy == nil {
		return err
	}
	first := "the health check on host " + m.name + " " + found.Unhealthy.How + ", so it does not join the job"
	lines := append([]string{first}, found.Unhealthy.LastLines...)
	return job.Errorf(job.ExitInternal, "%s", strings.Join(lines, "\n  | "))
}
