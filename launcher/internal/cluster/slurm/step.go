package slurm

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// share is the hosts of one component on which agents are wanted. Each needs an srun of its own,
// as one that spans components gives its input, and with it the agents' setup, to just one of them.
type share struct {
	hostfile.Component
	// number is the component's, and wanted maps host names to their places among all that are wanted.
	number int
	wanted map[string]int
}

// sharesOf divides the wanted hosts among the job's components.
func sharesOf(components []hostfile.Component, wanted []job.Host) []share {
	places := map[string]int{}
	for i, host := range wanted {
		places[host.Name] = i
	}
	var shares []share
	for number, component := range components {
		s := share{component, number, map[string]int{}}
		for _, host := range component.Hosts {
			if place, ok := places[host.Name]; ok {
				s.wanted[host.Name] = place
				delete(places, host.Name)
			}
		}
		if len(s.wanted) > 0 {
			shares = append(shares, s)
		}
	}
	return shares
}

// options make srun start one task on each wanted host.
func (s share) options() []string {
	count := strconv.Itoa(len(s.wanted))
	options := []string{
		"--job-name=gorun", "--nodes=" + count, "--ntasks=" + count, "--ntasks-per-node=1",
		// The agent gets all that the job has on its node, and shares it with other steps.
		"--whole", "--overlap", "--cpu-bind=none", "--mpi=none",
		// gorun decides what the loss of a node means.
		"--kill-on-bad-exit=0", "--no-kill", "--wait=0",
		"--input=all", "--export=ALL",
	}
	if s.Suffix != "" {
		options = append(options, "--het-group="+strconv.Itoa(s.number))
	}
	if len(s.wanted) != len(s.Hosts) {
		options = append(options, "--nodelist="+hostfile.Compress(slices.Sorted(maps.Keys(s.wanted))))
	}
	return options
}

// srunEnviron drops the variables that srun would take as options. They
// describe the user's tasks, which are the ranks and not the agents. It also
// drops those of this login, which srun would carry to every node. What the user has set wins over added.
func srunEnviron(environ, added []string) []string {
	prefixes := []string{
		"SLURM_NTASKS", "SLURM_NPROCS", "SLURM_CPUS_PER_", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_GPUS",
		"SLURM_MEM_PER_", "SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURM_HINT",
		"SLURM_DISTRIBUTION", "SLURM_DIST_PLANESIZE", "SLURM_HOSTFILE", "SLURM_ARBITRARY_NODELIST", "SLURM_EXACT",
		"SLURM_EXCLUSIVE", "SLURM_LABELIO", "SLURM_STDINMODE", "SLURM_STDOUTMODE", "SLURM_STDERRMODE",
		"SRUN_INPUT=", "SRUN_OUTPUT=", "SRUN_ERROR=", "SLURM_PTY_",
		"HOSTNAME=", "HOST=", "SSH_", "XDG_RUNTIME_DIR=", "XDG_SESSION_", "DBUS_SESSION_BUS_ADDRESS=",
	}
	kept := slices.DeleteFunc(slices.Clone(environ), func(pair string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(pair, prefix) })
	})
	return append(kept, added...) // getenv takes the first of a name
}

// setup is the line that an agent gets on standard input, where, unlike in an
// argument or a variable, other processes cannot see it.
type setup struct {
	// Interfaces is the value of --interface.
	Interfaces string
	nodeset.Callback
}

// DialBack greets the coordinator that started this process through srun.
func DialBack(ctx context.Context) (io.ReadWriteCloser, error) {
	var o setup
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return nil, fmt.Errorf("read the coordinator's setup (--srun-args must leave standard input alone): %w", err)
	}
	return o.Join(ctx, nodeset.NewGreeting(os.Getenv("SLURMD_NODENAME"), o.Interfaces))
}
