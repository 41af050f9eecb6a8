// Package tool runs the cluster's own commands, such as ssh, srun and squeue, in the job's environment.
package tool

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Find is [exec.LookPath] with the PATH of environ, if that has one.
func Find(environ job.Strings, name string) (string, error) {
	path, set := environ.LookupEnv("PATH")
	if !set || strings.Contains(name, "/") {
		return exec.LookPath(name)
	}
	for _, dir := range filepath.SplitList(path) {
		if found, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(found) {
			return found, nil
		}
	}
	return "", &exec.Error{Name: name, Err: exec.ErrNotFound}
}

// Output runs a query, and returns its answer. An error includes what the command said.
func Output(environ job.Strings, name string, args ...string) (string, error) {
	path, err := Find(environ, name)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	command := exec.CommandContext(ctx, path, args...)
	command.Env = environ
	output, err := command.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%w: %s", err, bytes.TrimSpace(failed.Stderr))
	}
	return strings.TrimSpace(string(output)), err
}

// ExitTimeout is how long ssh and srun may outlast their agents' streams. On
// a node that is cut off they never end, and the job's summary waits this long.
const ExitTimeout = time.Second

// Process is a running ssh or srun.
type Process struct {
	*process.Process
	// drained is closed at the end of its messages.
	drained chan struct{}
}

// Start starts a command, and passes on the lines of each standard stream that command.Files leaves out.
func Start(command process.Command, handle func(line string)) (*Process, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer w.Close()
	p := &Process{drained: make(chan struct{})}
	go func() {
		defer close(p.drained)
		defer r.Close()
		for reader := bufio.NewReader(r); ; {
			line, err := reader.ReadSlice('\n')
			if len(line) > 0 {
				handle(string(line))
			}
			if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
				return
			}
		}
	}()
	command.Files = append(command.Files, w, w)[:3]
	p.Process, err = process.Start(command)
	return p, err
}

// Ends reports whether the process ends within timeout. It then waits for the
// last messages, but briefly: a shared ssh connection may keep the pipe open.
func (p *Process) Ends(timeout time.Duration) bool {
	select {
	case <-p.Done():
	case <-time.After(timeout):
		return false
	}
	select {
	case <-p.drained:
	case <-time.After(100 * time.Millisecond):
	}
	return true
}

// Stop lets the process end by itself within timeout, and then kills it.
func (p *Process) Stop(timeout time.Duration) {
	for ; !p.Ends(timeout); timeout = ExitTimeout {
		p.SignalGroup(syscall.SIGKILL)
	}
}
