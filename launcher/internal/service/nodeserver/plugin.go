package nodeserver

import (
	"context"
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// plugins runs the plugin processes of one connection, which end with it.
type plugins struct {
	server *Server
	client *client
	ctx    context.Context
}

func pluginFeature(s *Server) feature {
	return feature{connected: func(c *client) {
		ctx, cancel := context.WithCancel(context.Background())
		c.atClose(cancel)
		c.handleMember(agentapi.TypeStartPlugin.Handle(plugins{s, c, ctx}.start))
	}}
}

func (p plugins) start(request agentapi.StartPlugin, f wire.Frame) error {
	c := p.client
	if c.plugin {
		return errors.New("the agent starts no plugin for this connection")
	}
	rank, world := c.rank, c.world.number
	attachment := loader.Attachment{
		Request: request, Socket: c.node.Socket(), World: world, Suspended: p.suspended, Reaper: p.server.config.Reaper,
	}
	c.node.Tasks.Go(func() {
		if output := p.server.config.PluginOutput; output != nil {
			attachment.Output = output(rank.Number)
		}
		plugin, err := loader.Attach(p.ctx, attachment)
		if err != nil {
			c.Refuse(f.ID, err)
			return
		}
		c.Reply(f.ID, plugin.Started)
		select {
		case <-p.ctx.Done():
		case err := <-plugin.Failed():
			if err != nil && p.ctx.Err() == nil {
				notice := service.AbortNotice(world, rank.Number, fmt.Sprintf("%s: %v", rank.Name(), err))
				c.node.Tell(service.TypeNotice.Frame(notice))
			}
			<-p.ctx.Done()
		}
		_ = plugin.Close() // the rank has left, so how its plugin ends changes nothing
	})
	return nil
}

func (p plugins) suspended() (suspended bool) {
	p.server.locked(func() { suspended = p.server.clock.Suspended() })
	return suspended
}
