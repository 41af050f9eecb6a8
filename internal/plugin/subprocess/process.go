package subprocess

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/gorun-hpc/gorun/internal/plugin/proxy"
	"github.com/gorun-hpc/gorun/internal/process"
)

const (
	// DefaultTimeout is Command.Timeout unless the user chooses another.
	DefaultTimeout = 30 * time.Second
	// Forever is a Command.Timeout without limit.
	Forever = 100 * 365 * 24 * time.Hour
	// exitGrace is how long a process has to exit when asked.
	exitGrace = 2 * time.Second
	// wrapperGrace is that time under a wrapper, which may have a profile to write.
	wrapperGrace = time.Minute
)

// Command describes a process to start.
type Command struct {
	Path string
	// Wrapper, if not empty, is a command line that gets Path as its last word.
	Wrapper []string
	// Environ is the whole environment. Nil means this process's.
	Environ []string
	Dir     string
	// CPUs is the affinity. Nil leaves it as it is.
	CPUs []int
	// Output gets what the process prints, in whole lines. If it is nil, the
	// first lines become part of the errors.
	Output io.Writer
	// Timeout is how long the process may take to start or to answer.
	Timeout time.Duration
	// Reaper is this process's, if it has one.
	Reaper *process.Reaper
}

// Process is a running plugin.
type Process struct {
	// Conn reaches the plugin's service.
	Conn *grpc.ClientConn
	// PID is the plugin's own, also under a wrapper.
	PID int

	command Command
	client  *plugin.Client
	child   *child
	stop    func() error
}

// Start starts a plugin and connects to it. The caller must call Stop.
// Errors do not repeat the path.
func Start(ctx context.Context, command Command) (*Process, error) {
	if command.Environ == nil {
		command.Environ = os.Environ()
	}
	p := &Process{command: command, child: newChild(command)}
	p.stop = sync.OnceValue(p.shutDown)
	parent, err := socketParent()
	if err != nil {
		return nil, err
	}
	var socketDir string
	p.client = plugin.NewClient(&plugin.ClientConfig{
		HandshakeConfig:  handshake(),
		Plugins:          plugin.PluginSet{kind: &service{}},
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		SkipHostEnv:      true,
		StartTimeout:     Forever, // ctx ends the wait, by killing the child
		Logger:           hclog.NewNullLogger(),
		UnixSocketConfig: &plugin.UnixSocketConfig{TempDir: parent},
		// An idle connection must stay open, since its socket file is gone.
		GRPCDialOptions: []grpc.DialOption{grpc.WithIdleTimeout(0)},
		RunnerFunc: func(_ hclog.Logger, spec *exec.Cmd, dir string) (runner.Runner, error) {
			socketDir = dir
			return p.child, p.child.spawn(spec.Env)
		},
	})
	ctx, cancel := context.WithTimeoutCause(ctx, command.Timeout,
		fmt.Errorf("gave no handshake within %v: check that it is a gorun plugin", command.Timeout))
	defer cancel()
	connected := make(chan error, 1)
	go func() { connected <- p.connect() }()
	select {
	case err = <-connected:
		if err != nil {
			err = p.explainStart(err)
		}
	case <-ctx.Done():
		p.child.kill()
		select {
		case <-connected:
		case <-time.After(exitGrace): // stuck in the kernel, as on a dead file server
			return nil, context.Cause(ctx)
		}
		err = p.child.withOutput(context.Cause(ctx))
	}
	// With the file gone now, a SIGKILL later leaves nothing behind.
	removeSocketDir(socketDir)
	if err != nil {
		p.child.kill()
		_ = p.stop() // err says more
		return nil, err
	}
	return p, nil
}

func (p *Process) connect() error {
	client, err := p.client.Client()
	if err != nil {
		return err
	}
	p.Conn = client.(*plugin.GRPCClient).Conn
	p.PID = p.child.pid()
	if len(p.command.Wrapper) > 0 {
		address, _ := p.client.Start() // returns what it has found already
		p.PID = listenerPID(address.String(), p.PID)
	}
	return nil
}

// explainStart replaces go-plugin's account of a failed start with the cause.
func (p *Process) explainStart(err error) error {
	if p.child.pid() == 0 {
		return err
	}
	switch version := p.child.output.version.Load(); {
	case version == 0:
		if cause := p.AwaitExit(); cause != nil && len(p.command.Wrapper) > 0 {
			return p.child.withOutput(fmt.Errorf("did not start: its wrapper %v", p.child.process.Wait()))
		} else if cause != nil {
			return fmt.Errorf("is not a working gorun plugin: before its handshake it %w", cause)
		}
	case version != proxy.Version:
		return fmt.Errorf("speaks plugin protocol %d, and this gorun only %d: "+
			"upgrade gorun, or build the plugin against this version", version, proxy.Version)
	}
	return p.child.withOutput(fmt.Errorf("cannot be reached: %w", err))
}

// ending says how the process has ended, as in "was killed by SIGKILL". It is not nil, even for status 0.
func (p *Process) ending() error {
	how := p.child.process.Wait().String()
	if len(p.command.Wrapper) > 0 {
		how = "has ended, and its wrapper " + how
	}
	return p.child.withOutput(errors.New(how))
}

// AwaitExit tells a caller whose connection has just broken how the process ended, or nil if it does not end soon.
func (p *Process) AwaitExit() error {
	if !p.child.endsWithin(exitGrace) {
		return nil
	}
	return p.ending()
}

// Kill ends the process and its group at once.
func (p *Process) Kill() { p.child.kill() }

// Stop ends the process, by force if it must, and frees what Start made. It
// reports an end other than status 0. It may be called more than once.
func (p *Process) Stop() error { return p.stop() }

func (p *Process) shutDown() error {
	if p.child.pid() == 0 {
		return nil
	}
	grace := exitGrace
	if len(p.command.Wrapper) > 0 {
		grace = wrapperGrace
	}
	_ = p.child.lifeline.Close() // the close itself is the message
	if !p.child.endsWithin(grace) {
		p.child.kill()
	}
	if !p.child.endsWithin(DefaultTimeout) {
		return errors.New("outlives SIGKILL, so it is stuck in a driver")
	}
	// go-plugin's Kill has no deadline, so it runs only on a dead process.
	p.client.Kill()
	if p.child.process.Wait().Code() == 0 {
		return nil
	}
	return p.ending()
}

const (
	pingInterval = 500 * time.Millisecond
	// stoppedTimeout is short, since a stopped process will not recover by itself.
	stoppedTimeout = 3 * time.Second
)

// Watch returns nil when ctx ends, and otherwise why the process is of no more
// use: it has ended, or it is frozen. Time does not count while a debugger holds
// the process, nor while suspended, which may be nil, returns true.
func (p *Process) Watch(ctx context.Context, suspended func() bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	health := grpc_health_v1.NewHealthClient(p.Conn)
	answers := make(chan error, 1)
	ticks := time.Tick(pingInterval)
	// These count ticks and not the clock, which runs on while the whole job is stopped.
	var silent, stopped time.Duration
	for asking := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-p.child.done:
			return p.ending()
		case err := <-answers:
			asking = false
			if err == nil {
				silent, stopped = 0, 0
			}
			continue
		case <-ticks:
		}
		if !asking {
			asking = true
			go func() {
				_, err := health.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: plugin.GRPCServiceName})
				answers <- err
			}()
		}
		if silent += pingInterval; silent == pingInterval {
			continue
		}
		switch state := processState(p.PID); {
		case state == 0 && len(p.command.Wrapper) > 0:
			return errors.New("has ended under its wrapper")
		case state == 't' || p.command.Timeout == Forever || suspended != nil && suspended():
			silent, stopped = pingInterval, 0
		case state == 'T':
			if stopped += pingInterval; stopped >= min(stoppedTimeout, p.command.Timeout) {
				return fmt.Errorf("is frozen: a signal has kept it stopped for %v", stopped)
			}
		case silent > p.command.Timeout:
			return fmt.Errorf("is frozen: it has not answered for %v", p.command.Timeout)
		}
	}
}

// processState returns the state letter of proc_pid_stat(5), or 0 if there is no such process.
func processState(pid int) byte {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // a failure leaves it empty
	if end := bytes.LastIndexByte(stat, ')'); end >= 0 && end+2 < len(stat) {
		return stat[end+2]
	}
	return 0
}
