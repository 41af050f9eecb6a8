package loader

import (
	"context"
	"fmt"
	"sync"

	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Query says what to ask a plugin.
type Query struct {
	// Environ is the plugin's environment. Nil means this process's.
	Environ []string
	// Probe also has the plugin load its libraries.
	Probe bool
	// Options holds --backend-opt pairs. The plugin gets those that it declares.
	Options map[string]string
}

// Report is a plugin's answer.
type Report struct {
	Plugin
	Description backend.Description
	// Status is set if the query asked for a probe.
	Status backend.Status
	// Err says why there is no answer.
	Err error
}

// Unusable returns nil if a probe found the backend ready, else the reason and the remedy.
func (r Report) Unusable() error {
	switch {
	case r.Err != nil || r.Status.Ready:
		return r.Err
	case r.Status.Remedy == "":
		return fmt.Errorf("backend %s is not usable: %s", r.Name, r.Status.Reason)
	}
	return fmt.Errorf("backend %s is not usable: %s: %s", r.Name, r.Status.Reason, r.Status.Remedy)
}

// Inspect starts the plugin at path, asks it and stops it. The error is the report's Err.
func Inspect(ctx context.Context, path string, query Query) (Report, error) {
	r := Report{Plugin: Plugin{Path: path}}
	r.Err = r.fill(ctx, query)
	r.Name = r.Description.Name
	return r, r.Err
}

func (r *Report) fill(ctx context.Context, query Query) error {
	client, err := Load(ctx, r.Path, query.Environ)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeoutCause(ctx, client.timeout, noAnswer(client.timeout))
	defer cancel()
	if r.Description, err = client.Describe(ctx); err != nil || !query.Probe {
		return err
	}
	r.Status, err = client.Probe(ctx, rankconn.Configure(r.Description, backend.Config{Options: query.Options}).Options)
	if err == nil { // its driver may have told it more
		r.Description, err = client.Describe(ctx)
	}
	return err
}

// InspectAll inspects the plugins at the same time.
func InspectAll(ctx context.Context, plugins []Plugin, query Query) []Report {
	reports := make([]Report, len(plugins))
	var group sync.WaitGroup
	for i, p := range plugins {
		group.Go(func() {
			reports[i], _ = Inspect(ctx, p.Path, query) // the report holds the error
			reports[i].Plugin = p
		})
	}
	group.Wait()
	return reports
}
