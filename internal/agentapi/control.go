package agentapi

import "github.com/gorun-hpc/gorun/internal/agentapi/wire"

// ControlSocket names the socket that leads to a job's coordinator. Unlike the others, it is there between attempts.
func ControlSocket(jobID string) string { return SocketPrefix() + jobID + ".control" }

// TypeControl is the only request on a job's [ControlSocket]. The reply is Status, without ranks.
const TypeControl wire.Message[Action] = "control"

// Action is what the coordinator is asked to do.
type Action string

// The actions.
const (
	ActionShow    Action = "show"
	ActionRestart Action = "restart"
	ActionStop    Action = "stop"
)

// PastAttempt describes an attempt that has ended. Its fields mean what they do in the file of --report.
type PastAttempt struct {
	Attempt     int     `json:"attempt"`
	Cause       string  `json:"cause"`
	FailedHost  string  `json:"failed_host,omitempty"`
	RanSeconds  float64 `json:"ran_seconds"`
	LostSeconds float64 `json:"lost_seconds"`
}
