package rendezvous

import (
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
)

// Replace agrees if enough nodes are left, counting those that wait. The server's own node cannot be spared.
func (s *server) Replace(bad []*nodeset.Node) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forgetLost()
	good := slices.DeleteFunc(slices.Clone(s.members), func(m *client) bool { return slices.Contains(bad, &m.Node) })
	return !slices.Contains(bad, &s.members[0].Node) && len(good)+len(s.waiting) >= s.MinNodes
}
