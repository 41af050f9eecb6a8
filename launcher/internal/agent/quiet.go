package agent

import (
	"syscall"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// setQuiet handles a coordinator that has fallen silent, or is heard again.
func (g *guardian) setQuiet(quiet bool) {
	g.quiet = quiet
	g.abandonQuiet()
	switch {
	case g.own == nil || g.orphaned:
	case quiet:
		g.own.Log.Warn().Msgf("the job's coordinator has gone quiet; it is lost after %v of silence (--node-timeout)",
			g.coordinator.Timeout())
	default:
		g.own.Log.Warn().Msg("the job's coordinator is back")
	}
}

// abandonQuiet stops waiting for a quiet coordinator if this node has been told to end, or its time is up.
func (g *guardian) abandonQuiet() {
	if !g.quiet || !g.leaving && !g.timedOut {
		return
	}
	if !g.leaving {
		g.stopRanks(syscall.SIGTERM,
			job.Errorf(job.ExitTimeout, "the job timed out after %v (--timeout)", g.own.Spec.Failure.Timeout), 0)
	}
	g.orphaned = true
	g.wrapUpAlone()
}
