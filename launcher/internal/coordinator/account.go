package coordinator

import (
	"cmp"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
)

// maxShown is how many of the latest attempts gorun status gets.
const maxShown = 100

// ran returns how long the ranks were of use: from their start to their end, or to what made gorun stop them.
func (t *attempt) ran() time.Duration {
	if t.began.IsZero() {
		return 0
	}
	return cmp.Or(t.halted, time.Now()).Sub(t.began)
}

// halt notes that the attempt's work ended that long ago. The earliest end counts.
func (t *attempt) halt(ago time.Duration) {
	if at := time.Now().Add(-ago); t.halted.IsZero() || at.Before(t.halted) {
		t.halted = at
	}
	if t.halted.Before(t.began) {
		t.halted = t.began
	}
}

// lostAfter returns the time from an attempt's halt to the next one's start, or to its halt if it had no start.
func (c *coordinator) lostAfter(t *attempt) time.Duration {
	end := time.Now()
	if t.Number+1 < len(c.history) {
		next := c.history[t.Number+1]
		end = cmp.Or(next.began, next.halted, end)
	}
	return max(end.Sub(t.halted), 0)
}

// firstLine returns that of the attempt's summary, if it has one.
func (t *attempt) firstLine() (line string) {
	if result := t.result(); result != nil {
		line, _, _ = strings.Cut(result.Error(), "\n")
	}
	return line
}

// failedHost names the node that the attempt's failure is put down to, if there is one.
func (t *attempt) failedHost() string {
	if number := t.blamedRank(); number != noRank {
		return t.ranks[number].node.name
	}
	if t.cause != nil && t.cause.node != nil {
		return t.cause.node.name
	}
	return ""
}

// status describes the job and its past, without the ranks.
func (c *coordinator) status() agentapi.Status {
	t, past := c.attempt, c.history
	if !c.backingOff {
		past = past[:max(len(past)-1, 0)]
	}
	info := agentapi.JobInfo{
		ID: c.jobID, Attempt: len(past), Ranks: t.plan.Size, Nodes: len(t.nodes), Started: c.began,
		Command: nodeproto.Command(c.Spec), Starting: c.backingOff || t.ranks == nil,
	}
	status := agentapi.Status{Job: info, Ranks: []agentapi.RankStatus{}}
	for i, earlier := range past {
		lost := c.lostAfter(earlier).Seconds()
		status.LostSeconds += lost
		status.Job.Started = earlier.halted
		if i >= len(past)-maxShown {
			status.Earlier = append(status.Earlier, agentapi.PastAttempt{
				Attempt: earlier.Number, Cause: earlier.firstLine(), FailedHost: earlier.failedHost(),
				RanSeconds: earlier.ran().Seconds(), LostSeconds: lost,
			})
		}
	}
	return status
}
