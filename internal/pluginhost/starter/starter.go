// Package starter joins package pluginhost to a hub.Node, so that neither imports the other.
package starter

import (
	"context"
	"io"

	"github.com/gorun-hpc/gorun/internal/control"
	"github.com/gorun-hpc/gorun/internal/hub"
	"github.com/gorun-hpc/gorun/internal/pluginhost"
)

// Starter starts the plugins of one node. The zero value works.
type Starter struct {
	// Output, if not nil, returns where a rank's plugin prints, in whole lines.
	Output func(rank int) io.Writer
	// Suspended, if not nil, reports that the user has stopped the job.
	Suspended func() bool
}

// Start is a hub.NodeConfig.StartPlugin.
func (s Starter) Start(ctx context.Context, request hub.PluginRequest) (control.PluginStarted, func(), error) {
	attachment := pluginhost.Attachment{Request: request.StartPlugin, Socket: request.Socket, World: request.World, Suspended: s.Suspended}
	if s.Output != nil {
		attachment.Output = s.Output(request.Rank)
	}
	plugin, err := pluginhost.Attach(ctx, attachment)
	if err != nil {
		return control.PluginStarted{}, nil, err
	}
	go func() {
		if err := <-plugin.Failed(); err != nil {
			request.Failed(err)
		}
	}()
	// The rank has left by then, so how its plugin ends changes nothing.
	return plugin.Started, func() { _ = plugin.Close() }, nil
}
