package plugins

import (
	"context"

	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Plugin is a plugin process that serves no rank. Sessions exist only inside a job.
type Plugin struct {
	client *loader.Client
}

// Load starts the plugin at path in this process's environment. The caller must call Close.
func Load(ctx context.Context, path string) (*Plugin, error) {
	client, err := loader.Load(ctx, path, nil)
	if err != nil {
		return nil, err
	}
	return &Plugin{client: client}, nil
}

// Describe returns the backend's description. It is an error if gorun could not use that.
func (p *Plugin) Describe(ctx context.Context) (backend.Description, error) {
	return p.client.Describe(ctx)
}

// Probe has the backend load its libraries. A backend that is not ready is no error.
func (p *Plugin) Probe(ctx context.Context, options map[string]string) (backend.Status, error) {
	return p.client.Probe(ctx, options)
}

// Close ends the process, by force if it must, and reports an end other than status 0.
func (p *Plugin) Close() error { return p.client.Close() }
