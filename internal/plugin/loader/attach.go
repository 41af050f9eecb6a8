package loader

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/plugin/subprocess"
	"github.com/gorun-hpc/gorun/internal/process"
)

const (
	// openFactor is how many times its usual timeout a plugin has to open a
	// session, since a node's drivers create contexts one after another.
	openFactor = 10
	// detachTimeout bounds the closing of a session whose rank has gone.
	detachTimeout = 2 * time.Second
)

// Attachment asks for the plugin of one rank.
type Attachment struct {
	Request agentapi.StartPlugin
	// Socket and World say where the plugin joins.
	Socket string
	World  int
	// Output gets what the plugin prints, in whole lines.
	Output io.Writer
	// Suspended, if not nil, reports that the user has stopped the job.
	Suspended func() bool
	// Reaper is this process's, if it has one.
	Reaper *process.Reaper
}

// Attached is a plugin that serves a rank.
type Attached struct {
	Started agentapi.PluginStarted

	client       *Client
	failed       chan error
	stopWatching context.CancelFunc
	close        func() error
}

// Attach finds and starts the plugin, and has it open the rank's session.
func Attach(ctx context.Context, a Attachment) (*Attached, error) {
	command, err := a.command()
	if err != nil {
		return nil, err
	}
	config, err := json.Marshal(a.Request.Config)
	if err != nil {
		return nil, err
	}
	client, err := start(ctx, command)
	if err != nil {
		return nil, err
	}
	p := &Attached{client: client, failed: make(chan error, 1)}
	p.close = sync.OnceValue(p.detach)
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	var watching context.Context
	watching, p.stopWatching = context.WithCancel(context.Background())
	go func() {
		defer close(p.failed)
		if err := client.process.Watch(watching, a.Suspended); err != nil {
			giveUp(fmt.Errorf("it %w", err))
			p.failed <- fmt.Errorf("its %s plugin (pid %d) %w", a.Request.Backend, client.process.PID, err)
			client.process.Kill()
		}
	}()
	if command.Timeout < subprocess.Forever/openFactor {
		go a.limit(ctx, openFactor*command.Timeout, giveUp)
	}

	reply, err := client.call(ctx, "Attach", subprocess.Message{}.Bytes(1, []byte(a.Socket)).Int(2, a.World).
		Bytes(3, config).Bytes(4, []byte(a.Request.Channel.Name)).Int(5, a.Request.Channel.Size))
	if err != nil {
		err = client.explain(ctx, "opening the backend", err)
	} else {
		p.Started.PID = client.process.PID
		p.Started.Description, err = client.decodeDescription(reply)
	}
	if err != nil {
		_ = p.Close() // err says more
		return nil, err
	}
	return p, nil
}

// limit gives up once the job has run for that long, unless ctx ends first.
func (a Attachment) limit(ctx context.Context, limit time.Duration, giveUp func(error)) {
	const tick = 100 * time.Millisecond
	for waited := time.Duration(0); waited < limit; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(tick):
		}
		if a.Suspended == nil || !a.Suspended() {
			waited += tick
		}
	}
	giveUp(noAnswer(limit))
}

func (a Attachment) command() (subprocess.Command, error) {
	getenv := lookup(a.Request.Environ)
	command := subprocess.Command{Environ: a.Request.Environ, CPUs: a.Request.CPUs,
		Output: a.Output, Reaper: a.Reaper, Wrapper: readWrapper(getenv)}
	// The folder of a rank in a container may not exist out here.
	if info, err := os.Stat(a.Request.Dir); err == nil && info.IsDir() {
		command.Dir = a.Request.Dir
	}
	timeout := subprocess.DefaultTimeout
	if command.Wrapper != nil {
		timeout = subprocess.Forever
	}
	var err error
	if command.Timeout, err = readTimeout(getenv, timeout); err != nil {
		return command, err
	}
	// The agent's search path serves a rank whose wrapper has cleared the variable.
	if command.Path, err = Find(a.Request.Backend, getenv); errors.Is(err, ErrNotFound) {
		if path, agentErr := Find(a.Request.Backend, os.Getenv); agentErr == nil {
			command.Path, err = path, nil
		}
	}
	return command, err
}

// Failed delivers one error if the plugin dies or freezes; a frozen one is then
// killed. The error names the plugin, and follows the name of the rank. The channel is
// closed after that, or after Close.
func (p *Attached) Failed() <-chan error { return p.failed }

// Close ends the session and the process, within seconds even if that is frozen.
// It may be called more than once.
func (p *Attached) Close() error { return p.close() }

func (p *Attached) detach() error {
	p.stopWatching()
	ctx, cancel := context.WithTimeout(context.Background(), detachTimeout)
	defer cancel()
	if _, err := p.client.call(ctx, "Detach", nil); err != nil && ctx.Err() != nil {
		p.client.process.Kill()
	}
	return p.client.Close()
}

const (
	// VarWrapper holds a shell command that runs each rank's plugin, such as a debugger.
	VarWrapper = "GORUN_PLUGIN_WRAPPER"
	// VarTimeout holds how long a plugin may be silent. 0 is for ever.
	VarTimeout = "GORUN_PLUGIN_TIMEOUT"
)

// lookup reads environ as os.Getenv would. Nil is this process's environment.
func lookup(environ []string) func(string) string {
	if environ == nil {
		return os.Getenv
	}
	return func(name string) string {
		for _, entry := range slices.Backward(environ) {
			if value, found := strings.CutPrefix(entry, name+"="); found {
				return value
			}
		}
		return ""
	}
}

func readTimeout(getenv func(string) string, unset time.Duration) (time.Duration, error) {
	text := getenv(VarTimeout)
	if text == "" {
		return unset, nil
	}
	timeout, err := env.ParseDuration(text)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s=%q: want a duration such as 30s, or 0 for no limit", VarTimeout, text)
	case timeout == 0:
		return subprocess.Forever, nil
	}
	return timeout, nil
}

func noAnswer(limit time.Duration) error {
	return fmt.Errorf("no answer within %v (see %s)", limit, VarTimeout)
}

// readWrapper gives the variable to the shell, so that it can quote words and
// use the rank's variables. The plugin's path travels as an argument, not as text.
func readWrapper(getenv func(string) string) []string {
	if text := strings.TrimSpace(getenv(VarWrapper)); text != "" {
		return []string{"/bin/sh", "-c", "exec " + text + ` "$@"`, VarWrapper}
	}
	return nil
}
