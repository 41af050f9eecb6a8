package service

import (
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/audit"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
)

// auditLog says whose entries the payload of a linkAudit holds.
type auditLog struct {
	World, Rank int
}

// audit fails the job on a mismatch, as an abort would not reach a program that has made its last call.
func (c *Center) audit(log auditLog, payload []byte) error {
	return handle(wire.Frame{Body: payload}, func(entries []audit.Entry) error {
		if err := c.auditor.Check(log.World, log.Rank, entries); err != nil {
			c.fail(Failure{Rank: agentapi.NoRank, Code: 1, Message: err.Error()})
		}
		return nil
	})
}
