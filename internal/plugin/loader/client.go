package loader

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/internal/plugin/subprocess"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Client is a backend plugin that runs without a rank.
type Client struct {
	path    string
	timeout time.Duration
	process *subprocess.Process
}

// Load starts the plugin at path with environ, or with this process's environment if that is nil.
func Load(ctx context.Context, path string, environ []string) (*Client, error) {
	timeout, err := readTimeout(lookup(environ), subprocess.DefaultTimeout)
	if err != nil {
		return nil, err
	}
	return start(ctx, subprocess.Command{Path: path, Environ: environ, Timeout: timeout})
}

func start(ctx context.Context, command subprocess.Command) (*Client, error) {
	path, err := filepath.Abs(command.Path)
	if err != nil {
		return nil, err
	}
	command.Path = path
	process, err := subprocess.Start(ctx, command)
	if err != nil {
		return nil, fmt.Errorf("plugin %s %w", path, err)
	}
	return &Client{path: path, timeout: command.Timeout, process: process}, nil
}

// call calls a method of the service in pb/backend.proto, which also gives the numbers of the fields.
func (c *Client) call(ctx context.Context, method string, arguments subprocess.Message) ([]byte, error) {
	return c.process.Call(ctx, "gorun.backend.v1.Backend/"+method, arguments)
}

// Describe returns the plugin's description, once that has passed [CheckDescription].
func (c *Client) Describe(ctx context.Context) (backend.Description, error) {
	reply, err := c.call(ctx, "Describe", nil)
	if err != nil {
		return backend.Description{}, c.explain(ctx, "describing itself", err)
	}
	return c.decodeDescription(reply)
}

func (c *Client) decodeDescription(text []byte) (backend.Description, error) {
	var d backend.Description
	err := json.Unmarshal(text, &d)
	if err == nil {
		err = CheckDescription(d)
	}
	if name, named := strings.CutPrefix(filepath.Base(c.path), Prefix); err == nil && named && name != d.Name {
		err = fmt.Errorf("its Name is %q, so its file must be called %s", d.Name, Prefix+d.Name)
	}
	if err != nil {
		return d, fmt.Errorf("plugin %s has a bad description: %w", c.path, err)
	}
	return d, nil
}

// Probe has the plugin load its libraries.
func (c *Client) Probe(ctx context.Context, options map[string]string) (backend.Status, error) {
	var result backend.Status
	var request subprocess.Message
	for key, value := range options {
		request = request.Bytes(1, subprocess.Message{}.Bytes(1, []byte(key)).Bytes(2, []byte(value)))
	}
	reply, err := c.call(ctx, "Probe", request)
	if err == nil {
		err = json.Unmarshal(reply, &result)
	}
	if err != nil {
		return result, c.explain(ctx, "loading its libraries", err)
	}
	return result, nil
}

// explain turns the error of a call into one that names the plugin and the cause.
func (c *Client) explain(ctx context.Context, doing string, err error) error {
	cause := err
	if ctx.Err() != nil {
		cause = context.Cause(ctx)
	} else if errors.Is(err, subprocess.ErrUnreachable) {
		if end := c.process.AwaitExit(); end != nil {
			cause = fmt.Errorf("it %w", end)
		}
	}
	return fmt.Errorf("plugin %s failed while %s: %w", c.path, doing, cause)
}

// Close ends the process.
func (c *Client) Close() error {
	if err := c.process.Stop(); err != nil {
		return fmt.Errorf("plugin %s %w", c.path, err)
	}
	return nil
}

// CheckDescription reports what makes a description unusable.
func CheckDescription(d backend.Description) error {
	if err := CheckName(d.Name); err != nil {
		return err
	}
	if !d.Supports(backend.Batch, 0, 0) {
		return errors.New("it must declare the Batch capability")
	}
	if !d.DeviceMemory && !d.HostMemory {
		return errors.New("it must declare DeviceMemory or HostMemory")
	}
	return nil
}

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
