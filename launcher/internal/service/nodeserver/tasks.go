package nodeserver

import (
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// serveTasks passes on the reports of a slot of gorun map.
func serveTasks(c *client) {
	c.handle(agentapi.TypeTask.Handle(func(report agentapi.TaskReport, f wire.Frame) error {
		if err := c.claim(report.Rank); err != nil {
			return err
		}
		return c.relay(f, service.TypeTask.Frame(report))
	}))
}
