package launcher

import (
	"context"
	"fmt"
	"io"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/slurm"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/ssh"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// AgentCommand is the first argument of the gorun that ssh or srun starts on
// another node. It must lead to [RunRemote], with the argument that follows.
const AgentCommand = "agent"

// RunRemote is the main function of a process started with [AgentCommand].
func RunRemote(ctx context.Context, role string) error {
	var stream io.ReadWriteCloser
	var err error
	switch role {
	case "identify":
		id, err := ssh.BuildID()
		fmt.Println(id)
		return err
	case "stdio":
		stream, err = ssh.OverStdio()
	case "dial":
		stream, err = slurm.DialBack(ctx)
	default:
		return job.Usagef("%[1]s is started by gorun itself: write ./%[1]s for a program of that name", AgentCommand)
	}
	if err != nil {
		return err
	}
	return RunAgent(ctx, stream)
}
