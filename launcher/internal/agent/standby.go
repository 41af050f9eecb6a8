package agent

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/rankenv"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/probe"
	"github.com/gorun-hpc/gorun/launcher/internal/standby"
)

// openStandbys makes the agent's pool, if --warm-restart asks for one. No attempt may be running.
func (a *agent) openStandbys() error {
	if !a.spec.Failure.WarmRestart || a.standbys != nil {
		return nil
	}
	var probes *probe.Hooks
	if a.spec.Failure.Inspect != "off" {
		probes = probe.NewHooks(a.spec.Environ.Getenv)
	}
	pool, err := standby.NewPool(starters(), probes)
	if err != nil {
		return fmt.Errorf("--warm-restart: %w", err)
	}
	a.standbys = pool
	return nil
}

// openReaper returns the reaper for an attempt or a health check, and what to call at its end.
func (a *agent) openReaper() (reaper *process.Reaper, release func()) {
	if a.standbys == nil {
		reaper = process.NewReaper(starters())
		return reaper, reaper.Close
	}
	reaper = a.standbys.Reaper
	reaper.Rest(false)
	return reaper, func() { reaper.Rest(true) }
}

// orderStandbys has interpreters started for the attempt that a failure of this one would bring.
func (t *attempt) orderStandbys(scratch string) {
	t.starting.Wait()
	next := t.start.Attempt
	next.Number, next.Restarts = next.Number+1, min(next.Restarts+1, t.spec.Failure.MaxRestarts)
	next.MasterPort = next.NextMasterPort
	socket := agentapi.SocketName(next.JobID, next.Number, t.start.Node)
	site := rankenv.Site{Node: t.start.Node, Survey: t.survey, Socket: socket, Environ: os.Environ()}
	launches, _ := rankenv.Launches(t.spec, &t.start.Plan, next, site) // the next attempt will report a failure
	var orders []standby.Order
	for i := range launches {
		launch := &launches[i]
		t.nameErrorFile(launch, scratch)
		orders = append(orders, standby.Order{
			Launch: launch, Reads: t.spec.Output.Reads(launch.Rank), Descriptors: t.rank(launch.Rank).descriptors,
		})
	}
	t.agent.standbys.Fill(orders, t.collector, t.warn)
}

// warn shows the user a text, once for all nodes.
func (t *attempt) warn(format string, args ...any) {
	t.agent.peer.Send(service.TypeWarn.Frame(fmt.Sprintf(format, args...)))
}

// wake makes a rank of its standby. It returns nil if the rank must start cold.
func (t *attempt) wake(r *rank, stdin *os.File, variables []string, files []*os.File) (*process.Process, error) {
	for i, file := range files {
		if file != nil {
			r.descriptors = append(r.descriptors, 3+i)
		}
	}
	s := t.agent.standbys.Take(r.number)
	if s == nil {
		return nil, nil
	}
	unfit := errors.New("the output's route has changed")
	if t.collector.Fits(r.launch, s.Output) {
		unfit = s.Offer(r.launch, variables, append([]*os.File{stdin, nil, nil}, files...))
	}
	if unfit != nil {
		s.Discard()
		t.warn("attempt %d starts cold, because %v", t.start.Attempt.Number, unfit)
		return nil, nil
	}
	var err error
	if r.output, err = t.collector.Adopt(r.launch, stdin != nil, s.Output); err != nil {
		s.Discard()
		return nil, err
	}
	r.began = time.Now()
	return s.Run(func(exit process.Exit) { r.exit = exit; t.exits.Put(r) }), nil
}
