// Package subprocess runs a backend plugin in a child process, as the host of hashicorp/go-plugin's protocol.
// Package server is the child's side.
//
// To that protocol it adds a lifeline that ends the child when the parent dies, a
// deadline on every step, tolerance of output before the handshake, a watch for
// frozen children, and a socket that leaves no file behind.
package subprocess

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/plugin/proxy"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/ipc"
)

const (
	// VarKind and Kind are go-plugin's magic cookie.
	VarKind, Kind = "GORUN_PLUGIN_KIND", "backend"
	// LifelineFD is the child's end of a pipe that only the parent can write to.
	LifelineFD = 3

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
	// PID is the plugin's own, also under a wrapper.
	PID int

	command Command
	conn    *http.ClientConn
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
	socketDir, err := newSocketDir()
	if err != nil {
		return nil, err
	}
	// Once the file is gone, a SIGKILL leaves nothing behind.
	defer RemoveSocketDir(socketDir)
	ctx, cancel := context.WithTimeoutCause(ctx, command.Timeout,
		fmt.Errorf("gave no handshake within %v: check that it is a gorun plugin", command.Timeout))
	defer cancel()
	spawned := make(chan error, 1)
	go func() { spawned <- p.child.spawn(socketDir) }()
	select {
	case err = <-spawned:
	case <-ctx.Done(): // it is stuck in the kernel, as on a dead file server
		go func() {
			if <-spawned == nil {
				p.abandon()
			}
		}()
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, err
	}
	if err := p.connect(ctx); err != nil {
		p.abandon()
		return nil, err
	}
	return p, nil
}

func (p *Process) abandon() {
	p.child.kill()
	_ = p.stop() // the reason for it says more
}

func (p *Process) connect(ctx context.Context) error {
	var said handshake
	select {
	case said = <-p.child.output.handshake:
	case <-ctx.Done():
		return p.child.withOutput(context.Cause(ctx))
	}
	if said.version != proxy.Version {
		return p.explainHandshake(said.version)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", said.socket)
	if err == nil {
		p.PID = p.child.process.PID
		if pid, _, _ := ipc.NewFileConn(conn.(*net.UnixConn)).Peer(); pid > 0 && len(p.command.Wrapper) > 0 {
			p.PID = pid
		}
		p.conn, err = overHTTP2(ctx, conn)
	}
	if err != nil {
		return p.child.withOutput(fmt.Errorf("cannot be reached: %w", err))
	}
	return nil
}

// explainHandshake takes the version in a handshake that will not do, or 0 if the output has ended without one.
func (p *Process) explainHandshake(version int) error {
	if version != 0 {
		return fmt.Errorf("speaks plugin protocol %d, and this gorun only %d: "+
			"upgrade gorun, or build the plugin against this version", version, proxy.Version)
	}
	switch cause := p.AwaitExit(); {
	case cause == nil:
		return p.child.withOutput(errors.New("is not a working gorun plugin: it has closed its output"))
	case len(p.command.Wrapper) > 0:
		return p.child.withOutput(fmt.Errorf("did not start: its wrapper %v", p.child.process.Wait()))
	default:
		return fmt.Errorf("is not a working gorun plugin: before its handshake it %w", cause)
	}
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
	if p.conn != nil {
		defer p.conn.Close()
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
				_, err := p.Call(ctx, "grpc.health.v1.Health/Check", nil)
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
