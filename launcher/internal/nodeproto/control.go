package nodeproto

import (
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// An agent passes on what comes to its control socket, at any time.
const (
	TypeControl wire.Message[agentapi.Action] = "control"
	// TypeControlled answers each TypeControl, in order.
	TypeControlled wire.Message[service.ControlAnswer] = "controlled"
)
