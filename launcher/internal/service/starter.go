package service

import (
	"context"
	"io"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
)

// Starter starts the plugins of one node. The zero value works.
type Starter struct {
	// Output, if not nil, returns where a rank's plugin prints, in whole lines.
	Output func(rank int) io.Writer
	// Suspended, if not nil, reports that the user has stopped the job.
	Suspended func() bool
}

// Start is a NodeConfig.StartPlugin.
func (s Starter) Start(ctx context.Context, request PluginRequest) (agentapi.PluginStarted, func(), error) {
	attachment := loader.Attachment{Request: request.StartPlugin, Socket: request.Socket, World: request.World, Suspended: s.Suspended}
	if s.Output != nil {
		attachment.Output = s.Output(request.Rank)
	}
	plugin, err := loader.Attach(ctx, attachment)
	if err != nil {
		return agentapi.PluginStarted{}, nil, err
	}
	go func() {
		if err := <-plugin.Failed(); err != nil {
			request.Failed(err)
		}
	}()
	// The rank has left by then, so how its plugin ends changes nothing.
	return plugin.Started, func() { _ = plugin.Close() }, nil
}
