package nodeserver

import (
	"context"
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/probe"
)

// servePlugins runs the plugin processes of one connection, which end with it.
func (s *Server) servePlugins(c *client) {
	ctx, cancel := context.WithCancel(context.Background())
	c.atClose(cancel)
	c.handleMember(agentapi.TypeStartPlugin.Handle(func(request agentapi.StartPlugin, f wire.Frame) error {
		return s.startPlugin(ctx, c, f.ID, request)
	}))
}

func (s *Server) startPlugin(ctx context.Context, c *client, id uint32, request agentapi.StartPlugin) error {
	if c.plugin {
		return errors.New("the agent starts no plugin for this connection")
	}
	request.Environ = probe.ForPlugin(request.Environ)
	rank, world := c.rank, c.world.number
	attachment := loader.Attachment{
		Request: request, Socket: c.node.Socket(), World: world, Suspended: s.suspended, Reaper: s.config.Reaper,
	}
	c.node.Tasks.Go(func() {
		if output := s.config.PluginOutput; output != nil {
			attachment.Output = output(rank.Number)
		}
		plugin, err := loader.Attach(ctx, attachment)
		if err != nil {
			c.Refuse(id, err)
			return
		}
		c.Reply(id, plugin.Started)
		select {
		case <-ctx.Done():
		case err := <-plugin.Failed():
			if err != nil && ctx.Err() == nil {
				notice := service.AbortNotice(world, rank.Number, fmt.Sprintf("%s: %v", rank.Name(), err))
				c.node.Tell(service.TypeNotice.Frame(notice))
			}
			<-ctx.Done()
		}
		_ = plugin.Close() // the rank has left, so how its plugin ends changes nothing
	})
	return nil
}

func (s *Server) suspended() (suspended bool) {
	s.locked(func() { suspended = s.clock.Suspended() })
	return suspended
}
