package jobserver

import (
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/internal/process/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/watchdog"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// proofTime is how long an impasse must stand before the ranks' stacks are read.
	proofTime = 10 * time.Second
	// longestPause spaces the readings of stacks while an impasse looks harmless.
	longestPause = 5 * time.Minute
)

// prover fails a job whose hang is proven: the counters show the same impasse before and after stacks in which
// every rank is blocked.
type prover struct {
	server *Server
	status *status
	busy   bool
	// impasse is what the last snapshot showed. since and next are on the job's clock.
	impasse     watchdog.Impasse
	since, next time.Duration
}

func (p *prover) consider(stall watchdog.Stall) {
	s := p.server
	due := (stall.Probed || stall.Longest >= 2*watchdog.Interval) && s.clock.Now() >= p.next
	if due && s.config.EndDeadlocks && s.config.Inspect && !p.busy && !s.failed && !s.clock.Suspended() {
		p.busy = true
		p.status.take(p.examine)
	}
}

// stands reports whether a snapshot shows the impasse of the one before, and plans the next.
func (p *prover) stands(snapshot *watchdog.Snapshot) bool {
	now, impasse := p.server.clock.Now(), snapshot.Impasse()
	stands := impasse.Reason != "" && impasse == p.impasse
	if !stands {
		p.impasse, p.since = impasse, now
	}
	p.next = now + min(max(proofTime, (now-p.since)/2), longestPause)
	return stands
}

func (p *prover) examine(snapshot *watchdog.Snapshot) {
	if !p.stands(snapshot) {
		p.busy = false
		return
	}
	p.server.stacks.add(snapshot, stack.Options{Threads: true}, func(found *watchdog.Findings) {
		culprit, proven := found.Confirms(p.impasse)
		if !proven {
			p.busy = false
			return
		}
		p.status.take(func(after *watchdog.Snapshot) {
			p.busy = false
			if p.stands(after) {
				p.fail(found, culprit)
			}
		})
	})
}

func (p *prover) fail(found *watchdog.Findings, culprit int) {
	s := p.server
	found.Stacks = slices.DeleteFunc(found.Stacks, func(g stack.Group) bool { return g.Stack.Role != stack.Main })
	s.fail(service.Failure{
		Rank: culprit, Code: job.ExitTimeout, Stacks: found.Stacks, Waited: s.clock.Now() - p.since,
		Message: "the job is deadlocked: " + p.impasse.Reason + found.Explain(s.config.FullStacks),
	})
}
