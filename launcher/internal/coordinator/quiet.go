package coordinator

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"
)

// setQuiet handles a node that has fallen silent, or is heard again.
func (c *coordinator) setQuiet(n *node, quiet bool) {
	if n.lost != nil {
		return
	}
	n.quiet = quiet
	if quiet {
		n.lastHeard = n.peer.LastHeard()
		if c.abandonQuiet(); n.lost == nil {
			note := fmt.Sprintf("%s has gone quiet; it is lost after %v of silence (--node-timeout)",
				n.title(), n.peer.Timeout())
			c.chorus.say(zerolog.WarnLevel, "more hosts have gone quiet", n.name, note)
		}
		return
	}
	n.back = time.Now()
	note := fmt.Sprintf("%s is back after %v", n.title(), time.Since(n.lastHeard).Round(time.Second))
	c.chorus.say(zerolog.WarnLevel, "more hosts are back", n.name, note)
	if c.attempt.killed {
		c.kill() // the time for its ranks to vanish begins only now
	}
}

// abandonQuiet loses the quiet nodes if somebody waits for the job to be gone. They end their ranks by themselves.
func (c *coordinator) abandonQuiet() {
	for _, n := range c.nodes {
		if c.hurried && n.quiet {
			c.lose(n, errors.New("it was silent when the job ended"))
		}
	}
}

// awaitsQuiet reports whether the attempt waits for a node that is quiet.
func (t *attempt) awaitsQuiet() bool {
	return slices.ContainsFunc(t.nodes, func(n *node) bool { return n.quiet && n.busy() })
}

// fence holds the next attempt back until a node that was lost in silence has had time to end its ranks.
func (c *coordinator) fence(n *node) {
	c.fences++
	c.alarms.set(n.peer.FenceTime(), func() { c.fences-- })
	if c.attempt.killed {
		c.kill()
	}
}

// blameSilence makes a lost node the attempt's cause if a rank failed while the node was not heard, or because of
// one of its ranks. The loss took time to confirm, and that rank has most likely failed for want of its peer.
func (t *attempt) blameSilence(n *node) {
	if !t.cause.ofRank {
		return
	}
	r := &t.ranks[t.failedRank()]
	unheard := n.peer.LastHeard().Before(t.firstFailure) ||
		n.lastHeard.Before(t.firstFailure) && (n.quiet || n.back.After(t.firstFailure))
	if r.node != n && !r.crashed() && (unheard || r.culprit != noRank && t.ranks[r.culprit].node == n) {
		t.cause = &cause{err: n.lost, node: n}
	}
}
