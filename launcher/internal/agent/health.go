package agent

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/rankenv"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	defaultHealthTimeout = time.Minute
	// healthOutputTimeout ends the wait for a check's output, which a process that cannot be killed holds open.
	healthOutputTimeout = time.Second
)

// checkHealth runs --health-check, and returns nil if it passes or there is none. No attempt may be running, since
// all of the agent's descendants but its standbys are killed afterwards.
func (a *agent) checkHealth(spec *job.Spec) *nodeproto.Unhealthy {
	if spec.Failure.HealthCheck == "" || spec.DryRun || len(spec.Programs) == 0 {
		return nil
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return &nodeproto.Unhealthy{How: fmt.Sprintf("could not be started: %v", err)}
	}
	defer ours.Close()
	said := make(chan []string)
	go func() { said <- output.TailOf(ours) }()

	how := a.runCheck(spec, theirs)
	_ = theirs.Close()                                            // never written through
	_ = ours.SetReadDeadline(time.Now().Add(healthOutputTimeout)) // a pipe takes one
	lines := <-said
	lines = lines[max(0, len(lines)-maxLastLines):]
	if how == "" {
		return nil
	}
	return &nodeproto.Unhealthy{How: how, LastLines: lines}
}

// runCheck returns a predicate that says how the check failed, or "".
func (a *agent) runCheck(spec *job.Spec, out *os.File) string {
	reaper, release := a.openReaper()
	defer release()
	defer process.Sweep(killTimeout, a.standbys.Seal()...)
	site := &rankenv.Site{Survey: jobplan.Survey{Hostname: hostname()}, Environ: os.Environ()}
	check, err := process.Start(process.Command{
		Path: "/bin/sh", Args: []string{"sh", "-c", spec.Failure.HealthCheck}, Dir: string(spec.Dir),
		Env: rankenv.Base(spec, &spec.Programs[0], site), Files: []*os.File{nil, out, out}, Reaper: reaper,
	})
	if err != nil {
		return fmt.Sprintf("could not be started in %s: %v", spec.Dir, err)
	}
	timeout := cmp.Or(spec.Failure.HealthTimeout, defaultHealthTimeout)
	select {
	case <-check.Done():
	case <-time.After(timeout):
		return fmt.Sprintf("took over %v (--health-timeout)", timeout)
	}
	if exit := check.Wait(); exit.Code() != 0 {
		return exit.String()
	}
	return ""
}
