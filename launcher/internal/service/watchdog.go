package service

import (
	"cmp"
	"fmt"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	defaultWarnAfter = 10 * time.Minute
	// compareInterval spaces the pictures that only compare records, which a
	// healthy job with long queues on its devices asks for all the time.
	compareInterval = 5 * time.Second
)

// watchdog decides when to take a picture of the job. Nodes time the operations
// on their boards, and the Center those that wait in it.
type watchdog struct {
	ticking, inspecting bool
	// warned and nextCompare are on the job's clock.
	warned, nextCompare time.Duration
}

// watchWaiters times the Center's own waiters for as long as there are any.
func (c *Center) watchWaiters() {
	if c.watch.ticking || len(c.waiting) == 0 {
		return
	}
	c.watch.ticking = true
	c.after(sampleInterval, func() {
		var s stall
		for _, w := range c.waiting {
			s.Longest = max(s.Longest, c.clock.now()-w.since)
		}
		c.consider(s)
		c.watch.ticking = false
		c.watchWaiters()
	})
}

func (c *Center) timedOut(age time.Duration) bool {
	return c.config.CollectiveTimeout > 0 && age >= c.config.CollectiveTimeout
}

// warningDue repeats a warning each time that the wait has doubled.
func (c *Center) warningDue(age time.Duration) bool {
	after := cmp.Or(c.config.WarnAfter, defaultWarnAfter)
	return age >= after && c.clock.now()-c.watch.warned >= max(after, age/2)
}

func (c *Center) consider(s stall) {
	compare := s.Suspect && c.clock.now() >= c.watch.nextCompare
	if c.failed || c.watch.inspecting || c.clock.suspended() || !compare && !c.timedOut(s.Longest) && !c.warningDue(s.Longest) {
		return
	}
	c.watch.inspecting, c.watch.nextCompare = true, c.clock.now()+compareInterval
	c.takePicture(c.inspect)
}

func (c *Center) inspect(p *picture) {
	c.watch.inspecting = false
	for _, w := range p.worlds {
		if c.abortOnDisagreement(w) {
			return
		}
	}
	switch rank, age := p.longest(); {
	case c.timedOut(age):
		c.fail(Failure{Rank: p.holdout(rank), Code: job.ExitTimeout, Message: fmt.Sprintf(
			"an operation has taken over %v (--collective-timeout):%s", c.config.CollectiveTimeout, p.explain(c.job))})
	case c.warningDue(age):
		c.watch.warned = c.clock.now()
		c.config.Warn(fmt.Sprintf("an operation has taken %v so far (--collective-timeout would end the job):%s",
			age.Round(time.Second), p.explain(c.job)))
	}
}

// holdout follows who waits for whom from a rank. It returns the rank at the
// end of the chain if that waits for nobody, and otherwise agentapi.NoRank.
func (p *picture) holdout(rank int) int {
	for range p.ranks {
		waits := p.ranks[rank].Waits
		if len(waits) == 0 {
			return rank
		}
		if len(waits[0].For) == 0 {
			break
		}
		rank = waits[0].For[0]
	}
	return agentapi.NoRank
}

// abortOnDisagreement aborts the whole world, since a device's library cannot go on after a mismatch.
func (c *Center) abortOnDisagreement(w *worldReport) bool {
	records := findDisagreement(w.Records)
	if state := c.worlds[w.World]; records == nil || state == nil || state.aborted != nil {
		return false
	}
	ranks := make([]int, len(records))
	for i, r := range records {
		ranks[i] = r.Rank
	}
	message := fmt.Sprintf("the ranks disagree on operation%s: %s", records[0].place(w.Comms[records[0].Comm]),
		describeCalls(ranks, func(i int) string {
			if records[i].Device {
				return records[i].Call()
			}
			return records[i].Call() + " on host memory"
		}))
	c.warnOnce(message) // a rank that hangs in the vendor's library cannot say it
	c.notify(worldNotice{World: w.World, Notice: agentapi.Notice{Kind: agentapi.NoticeAbort, Rank: agentapi.NoRank, Message: message}})
	return true
}
