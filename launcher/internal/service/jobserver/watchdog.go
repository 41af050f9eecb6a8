package jobserver

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/audit"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/watchdog"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	defaultWarnAfter = 10 * time.Minute
	// compareInterval spaces the snapshots that only compare records, which a
	// healthy job with long queues on its devices asks for all the time.
	compareInterval = 5 * time.Second
)

// watcher decides when to take a snapshot of the job, and acts on what it shows.
// Nodes time the operations on their boards, and the watcher those that wait in the job server.
type watcher struct {
	server     *Server
	status     *status
	worlds     *worlds
	prover     *prover
	inspecting bool
	// These are on the job's clock. Before nextLook, no wait in NCCL or Gloo can call for action.
	warned, nextCompare, nextLook time.Duration
}

func watchdogFeature(s *Server, status *status, worlds *worlds) feature {
	w := &watcher{server: s, status: status, worlds: worlds, prover: &prover{server: s, status: status}}
	w.planLook(0)
	s.after(watchdog.Interval, w.timeWaiters)
	return feature{routes: func(int) wire.Router { return wire.Router{watchdog.TypeStall.To(w.consider)} }}
}

func (w *watcher) timeWaiters() {
	var stall watchdog.Stall
	for _, waiter := range w.server.waiting {
		stall.Longest = max(stall.Longest, w.server.clock.Now()-waiter.since)
	}
	w.consider(stall)
	w.server.after(watchdog.Interval, w.timeWaiters)
}

func (w *watcher) timedOut(age time.Duration) bool {
	timeout := w.server.config.CollectiveTimeout
	return timeout > 0 && age >= timeout
}

// warningDue repeats a warning each time that the wait has doubled.
func (w *watcher) warningDue(age time.Duration) bool {
	after := cmp.Or(w.server.config.WarnAfter, defaultWarnAfter)
	return age >= after && w.server.clock.Now()-w.warned >= max(after, age/2)
}

// planLook takes the age of the longest wait at present.
func (w *watcher) planLook(age time.Duration) {
	after := cmp.Or(w.server.config.WarnAfter, defaultWarnAfter)
	delay := max(after-age, after/10)
	if timeout := w.server.config.CollectiveTimeout; timeout > 0 {
		delay = min(delay, timeout-age)
	}
	w.nextLook = w.server.clock.Now() + delay
}

func (w *watcher) consider(stall watchdog.Stall) {
	w.prover.consider(stall)
	now := w.server.clock.Now()
	due := stall.Suspect && now >= w.nextCompare || stall.Probed && now >= w.nextLook ||
		w.timedOut(stall.Longest) || w.warningDue(stall.Longest)
	if due && !w.inspecting && !w.server.failed && !w.server.clock.Suspended() {
		w.inspecting, w.nextCompare = true, now+compareInterval
		w.status.take(w.inspect)
	}
}

func (w *watcher) inspect(snapshot *watchdog.Snapshot) {
	s := w.server
	w.inspecting = false
	for number, part := range snapshot.Worlds {
		// The whole world is aborted, since a device's library cannot go on after a mismatch.
		if world := w.worlds.open[number]; world != nil && world.aborted == nil {
			if message := part.Disagreement(); message != "" {
				s.warnOnce(message) // a rank that hangs in the vendor's library cannot say it
				w.worlds.notify(service.AbortNotice(number, agentapi.NoRank, message))
				return
			}
		}
	}
	rank, age := snapshot.Longest()
	w.planLook(age)
	if !w.timedOut(age) && !w.warningDue(age) {
		return
	}
	w.inspecting = true
	s.stacks.add(snapshot, stack.Options{}, func(found *watchdog.Findings) {
		w.inspecting = false
		if !w.timedOut(age) {
			w.warned = s.clock.Now()
			s.config.Warn(fmt.Sprintf("an operation has taken %v so far (--collective-timeout would end the job):%s",
				age.Round(time.Second), found.Explain(s.config.FullStacks)))
			return
		}
		message := fmt.Sprintf("an operation has taken over %v (--collective-timeout):%s",
			s.config.CollectiveTimeout, found.Explain(s.config.FullStacks))
		culprit := found.Culprit(rank)
		s.fail(service.Failure{
			Rank: culprit, Code: job.ExitTimeout, Message: message, Stacks: found.Stacks, Waited: age,
		})
	})
}

// auditFeature compares the calls that vendors' backends have completed. A mismatch
// fails the job, as an abort would not reach a program that has made its last call.
func auditFeature(s *Server) feature {
	var auditor audit.Auditor
	route := service.TypeAudit.Handle(func(log service.Audit, f wire.Frame) error {
		var entries []audit.Entry
		if err := json.Unmarshal(f.Payload, &entries); err != nil {
			return err
		}
		if err := auditor.Check(log.World, log.Rank, entries); err != nil {
			s.fail(service.Failure{Rank: agentapi.NoRank, Code: 1, Message: err.Error()})
		}
		return nil
	})
	return feature{routes: func(int) wire.Router { return wire.Router{route} }}
}
