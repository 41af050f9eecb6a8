package coordinator

import (
	"slices"
	"syscall"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// gather forms and surveys the fleet until all of its nodes pass --health-check, or the attempt has a cause.
func (c *coordinator) gather(t *attempt) []jobplan.Node {
	for round := 0; ; round++ {
		t.nodes, t.active, t.changes = nil, false, nil
		if c.form(t, t.Number+round); t.cause != nil {
			return nil
		}
		offered := c.survey(t)
		if t.cause != nil {
			return nil
		}
		bad := slices.DeleteFunc(slices.Clone(t.nodes), func(n *node) bool { return n.surveyed.Unhealthy == nil })
		if len(bad) == 0 {
			c.save() // its failure is a cause
			return offered
		}
		c.leaveOut(t, bad)
		if t.cause != nil {
			return nil
		}
	}
}

// leaveOut takes unhealthy nodes out of the job if it can do without them, and otherwise fails the attempt.
func (c *coordinator) leaveOut(t *attempt, bad []*node) {
	var members []*nodeset.Node
	for _, n := range bad {
		members, t.unhealthy = append(members, n.Node), append(t.unhealthy, n.name)
	}
	reason := describeUnhealthy(bad)
	if fleet, ok := c.Fleet.(nodeset.Replacer); !ok || !fleet.Replace(members) {
		c.stop(syscall.SIGTERM, &cause{err: reason, node: bad[0]})
		return
	}
	c.Log.Warn().Msg(reason.Error())
	for _, n := range bad {
		if !n.Local { // which idles, as its end may take the other agents' logins along
			c.dismiss(n, describeUnhealthy([]*node{n}))
		}
	}
}

// describeUnhealthy gives the check's last lines on the first node, and names the others.
func describeUnhealthy(bad []*node) error {
	var s summary
	first := bad[0].surveyed.Unhealthy
	for _, line := range first.LastLines {
		s.line("| %s", printable(line))
	}
	var others []string
	for _, n := range bad[1:] {
		others = append(others, n.name)
	}
	if others != nil {
		s.line("it also failed on %s", nodeset.ListNames(others))
	}
	return job.Errorf(job.ExitInternal, "the health check on %s %s%s", bad[0].title(), first.How, &s)
}
