package service

import (
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
)

// TypeAttach is a node's question to the job server, and the job server's to the rank's node, which answers with
// TypeAttached under the same ID.
const (
	TypeAttach   wire.Message[agentapi.Attach]   = Prefix + "attach"
	TypeAttached wire.Message[agentapi.Attached] = Prefix + "attached"
)
