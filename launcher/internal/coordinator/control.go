package coordinator

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const restartAsked = "gorun restart was called"

// listen serves the job's control socket on this machine, which may run no agent. The job does not depend on that.
func (c *coordinator) listen() (stop func()) {
	listener, err := service.ListenControl(c.jobID, func(action agentapi.Action, answer func(service.ControlAnswer)) {
		c.post(func() { answer(c.control(action)) })
	})
	if err != nil {
		return func() {}
	}
	return func() { _ = listener.Close() } // nothing is left to do about a socket that will not close
}

// control does what gorun status, gorun restart or gorun stop has asked, on any node.
func (c *coordinator) control(action agentapi.Action) service.ControlAnswer {
	var refusal string
	switch action {
	case agentapi.ActionShow:
	case agentapi.ActionRestart:
		refusal = c.restart()
	case agentapi.ActionStop:
		reason := job.Errorf(job.ExitSignal+int(syscall.SIGTERM), "the job was ended with gorun stop")
		c.hurry(syscall.SIGTERM, reason)
	default:
		refusal = fmt.Sprintf("its gorun does not know the action %q", action)
	}
	return service.ControlAnswer{Status: c.status(), Refusal: refusal}
}

// restart starts the ranks anew without spending a restart, or returns why it cannot.
func (c *coordinator) restart() string {
	switch t := c.attempt; {
	case c.final != nil:
		return "it is ending"
	case c.backingOff:
		c.backingOff = false
	case t.cause != nil && t.cause.planned == "" || len(t.failures) > 0 && t.cause == nil:
		return "it has failed, and its ranks have yet to end"
	case t.cause != nil, t.ranks == nil: // they are about to start
	case t.running == 0:
		return "its ranks have ended"
	default:
		c.stop(syscall.SIGTERM, &cause{err: errors.New(restartAsked), planned: restartAsked})
	}
	return ""
}
