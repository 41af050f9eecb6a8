package coordinator

import (
	"cmp"
	"syscall"

	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/service/watchdog"
)

func (c *coordinator) inspects() bool { return c.Spec.Failure.Inspect != "off" }

// inspect looks at the ranks of a job that hangs, before they get the signal that ends them.
func (c *coordinator) inspect(signal syscall.Signal) {
	t := c.attempt
	t.inspecting = true
	c.center.Load().Inspect(func(found *watchdog.Findings) {
		c.post(func() {
			if !t.inspecting {
				return
			}
			t.cause.stacks, t.cause.findings = found.Stacks, found.Explain(c.Spec.Failure.FullStacks)
			if t.cause.ofRank {
				t.cause.absent = found.Absent(t.cause.rank)
			}
			if len(t.cause.absent) > 0 {
				t.cause.missed = found.Missed(t.cause.absent[0], t.cause.rank)
			}
			c.signalRanks(signal)
		})
	})
}

// symptom returns what a rank that has failed said of its collective.
func (t *attempt) symptom(number int) nodeproto.Symptom { return t.ranks[number].exit.Symptom }

// blamedRank is failedRank, unless that one timed out in waiting for another.
func (t *attempt) blamedRank() int {
	if t.cause != nil && len(t.cause.absent) > 0 && t.failedRank() == t.cause.rank {
		return t.cause.absent[0]
	}
	return t.failedRank()
}

// nameAbsent begins the summary of a rank that has timed out in waiting for others.
func (t *attempt) nameAbsent() string {
	absent := t.cause.absent
	who := t.nameRank(absent[0])
	if len(absent) > 1 {
		who = textio.NameRanks(absent)
	}
	return who + " never came to " + cmp.Or(t.cause.missed, "a collective") + ", which timed out\n  "
}
