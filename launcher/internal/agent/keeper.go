package agent

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/preload"
	"github.com/gorun-hpc/gorun/launcher/internal/signals"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// wakeInterval is short enough for an agent that is woken to end its ranks within the coordinator's fence.
const wakeInterval = 500 * time.Millisecond

// Keep is the life of the process that [spawn.Start] has started, with the given argument. It starts the
// agent, and kills what that leaves behind, even if gorun has died with it. It removes the preloaded files, whose
// folder the agent has named on its stdout, and then prints how the agent ended.
func Keep(argument string) error {
	argument, leased := spawn.CutDeadline(argument)
	stream, err := streamDescriptor(spawn.KeeperCommand, argument)
	if err != nil {
		return err
	}
	var overdue <-chan struct{}
	if leased {
		if overdue, err = spawn.WatchDeadline(stream); err != nil {
			return err
		}
	}
	if err := process.Adopt(); err != nil {
		return err
	}
	gorun := os.Getppid()
	said, stdout, err := os.Pipe()
	if err != nil {
		return err
	}
	agent, err := spawn.StartAgent(argument, stdout)
	stdout.Close()
	if err != nil {
		return fmt.Errorf("start the agent: %w", err)
	}
	_ = unix.Close(stream) // so that it ends with the agent
	// Schedulers signal every process. The agent has started, and so does not inherit this.
	signal.Ignore(signals.Stops()...)
	setProcessName(spawn.KeeperName)

	// gorun continues an agent that was stopped, so that it can end in good order.
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	go func() {
		for range continued {
			agent.Signal(syscall.SIGCONT)
		}
	}()
	go wakeIfAlone(agent, gorun)

	var reason string
	select {
	case <-agent.Done():
	case <-overdue:
		reason = ", as its lease in etcd had run out"
		agent.Signal(syscall.SIGKILL)
	}
	exit := agent.Wait()
	process.Sweep(killTimeout)
	_ = said.SetReadDeadline(time.Now().Add(killTimeout)) // a pipe takes one
	if folder, _ := io.ReadAll(said); len(folder) > 0 {
		preload.Remove(string(folder))
	}
	fmt.Printf("its agent (pid %d) %v%s", exit.PID, exit, reason)
	if exit.Code() != 0 {
		return job.Exit(job.ExitInternal)
	}
	return nil
}

// wakeIfAlone continues a stopped agent if gorun is stopped too, or dead, since nobody else would end the ranks.
// It looks twice, so as not to undo a scheduler's stop that is about to reach this process as well.
func wakeIfAlone(agent *process.Process, gorun int) {
	stopped := func(pid int) bool {
		info, _ := process.Inspect(pid)
		return info.Stopped
	}
	wasAlone := false
	for range time.Tick(wakeInterval) {
		alone := stopped(agent.PID) && (os.Getppid() != gorun || stopped(gorun))
		if alone && wasAlone {
			agent.Signal(syscall.SIGCONT)
		}
		wasAlone = alone
	}
}

// streamDescriptor checks the argument of a hidden command, which is the descriptor of a socket.
func streamDescriptor(command, argument string) (int, error) {
	fd, err := strconv.Atoi(argument)
	if err == nil {
		_, err = unix.Getpeername(fd)
	}
	if err != nil {
		return 0, job.Usagef("%s is started by gorun itself", command)
	}
	return fd, nil
}

// setProcessName replaces the "exe" that ps would show.
func setProcessName(name string) { _ = os.WriteFile("/proc/self/comm", []byte(name), 0) }
