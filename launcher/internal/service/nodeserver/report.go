package nodeserver

import (
	"encoding/json"
	"slices"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// spansPerFrame keeps a frame of the timeline quick for the job server to handle.
const spansPerFrame = 4096

// reportFeature forwards what clients say and expect no answer to.
func reportFeature() feature {
	return feature{connected: func(c *client) {
		c.handle(agentapi.TypeWarn.To(func(warning agentapi.Warning) { c.node.Warn("%s", warning.Text) }))
		c.handleMember(
			agentapi.TypeBlame.To(func(blame agentapi.Blame) {
				c.node.Tell(service.TypeBlame.Frame(service.Blame{Rank: c.rank.Number, Culprit: blame.Culprit}))
			}),
			agentapi.TypeTrace.To(func(spans []agentapi.Span) {
				if c.node.Job.Trace {
					for part := range slices.Chunk(spans, spansPerFrame) {
						c.node.Tell(service.TypeTrace.Frame(service.Spans{Rank: c.rank.Number, Spans: part}))
					}
				}
			}),
			wire.Message[json.RawMessage](agentapi.TypeAudit).To(func(entries json.RawMessage) {
				log := service.Audit{World: c.world.number, Rank: c.rank.Number}
				c.node.Tell(service.TypeAudit.Frame(log).With(0, entries))
			}),
		)
	}}
}
