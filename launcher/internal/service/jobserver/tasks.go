package jobserver

import (
	"errors"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// tasksFeature joins the slots of gorun map to their dealer.
func tasksFeature(s *Server) feature {
	dealer := s.config.Tasks
	f := feature{routes: func(node int) wire.Router {
		return wire.Router{service.TypeTask.Handle(func(report agentapi.TaskReport, f wire.Frame) error {
			if dealer == nil {
				return errors.New("the job's coordinator does not run gorun map: give all nodes the same command")
			}
			asked := ticket{node, f.ID}
			if _, gone := s.exits[report.Rank]; !gone {
				dealer.Report(report, f.Payload, s.job.Hosts[node], func(task agentapi.Task, input []byte) {
					s.whileOpen(func() { s.reply(task, input, asked) })
				})
			}
			return nil
		})}
	}}
	if dealer != nil {
		f.close = dealer.Reset
	}
	return f
}
