package service

import (
	"errors"
	"net"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
)

// ControlAnswer is the coordinator's answer to an [agentapi.Action].
type ControlAnswer struct {
	Status agentapi.Status
	// Refusal says why the action was not taken.
	Refusal string `json:",omitempty"`
}

// ListenControl serves a job's control socket until the listener is closed. act may answer later, and from any
// goroutine. A machine has one such socket for a job, so this fails in all but the first process that tries.
func ListenControl(jobID string, act func(action agentapi.Action, answer func(ControlAnswer))) (net.Listener, error) {
	listener, err := net.Listen("unix", agentapi.ControlSocket(jobID))
	if err != nil {
		return nil, err
	}
	serve := func(conn net.Conn) {
		c := Admit(conn)
		if c == nil {
			return
		}
		c.Serve(wire.Router{agentapi.TypeControl.Handle(func(action agentapi.Action, f wire.Frame) error {
			act(action, func(answer ControlAnswer) {
				if answer.Refusal != "" {
					c.Refuse(f.ID, errors.New(answer.Refusal))
				} else {
					c.Reply(f.ID, answer.Status)
				}
			})
			return nil
		})}.Dispatch)
	}
	go Accept(listener, func(conn net.Conn) { go serve(conn) }, func(error) {})
	return listener, nil
}
