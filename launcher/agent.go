package launcher

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/gorun-hpc/gorun/launcher/internal/agent"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/slurm"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/ssh"
	"github.com/gorun-hpc/gorun/launcher/internal/guest"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// AgentCommands lists the hidden subcommands under which a job runs the gorun executable on its nodes.
func AgentCommands() []string {
	return []string{remoteCommand, spawn.KeeperCommand, spawn.Command, guest.Command}
}

// remoteCommand is the one that ssh and srun run. Like the gorun that the user started, it starts a keeper.
const remoteCommand = "agent"

// ServeAgent is for the gorun executable only: it does the work of one of [AgentCommands], and takes over the
// process. If it returns a Running, that is this node's part of a job, to be sent the process's signals and waited for.
func ServeAgent(ctx context.Context, command, argument string) (*Running, error) {
	switch command {
	case spawn.KeeperCommand:
		return nil, agent.Keep(argument)
	case guest.Command:
		return nil, guest.Serve(ctx)
	case spawn.Command:
		return nil, agent.Serve(ctx, argument)
	}
	var stream io.ReadWriteCloser
	var err error
	switch argument {
	case "identify":
		id, err := ssh.BuildID(spawn.Self)
		fmt.Println(id)
		return nil, err
	case "stdio":
		stream, err = ssh.OverStdio()
	case "dial":
		stream, err = slurm.DialBack(ctx)
	default:
		err = job.Usagef("%[1]s is started by gorun itself: write ./%[1]s for a program of that name", command)
	}
	if err != nil || stream == nil {
		return nil, err
	}
	parent := spawn.Options{Gorun: spawn.Self, Stdin: os.Stdin, Stderr: os.Stderr, Subreaper: true}
	return start(ctx, nil, func(r *Running) error { return agent.Guard(ctx, parent, stream, r.watcher, nil) }), nil
}
