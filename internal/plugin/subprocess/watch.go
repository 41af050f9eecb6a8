package subprocess

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc/health/grpc_health_v1"
)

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
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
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
		case <-ticker.C:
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
