package jobserver

import (
	"encoding/json"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/audit"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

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
