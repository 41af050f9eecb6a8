// Package cluster brings up a job's agents on several nodes. [Choose] decides
// how, from the command line and the scheduler's variables, and [Choice.Open] does it.
//
// gorun starts the agents itself through ssh or srun, and sends them the job.
// Or something else has started one gorun a node, each with its own command
// line, and they meet at a rendezvous.
package cluster

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strconv"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Mode is how a job's agents start.
type Mode string

// The modes.
const (
	ModeLocal      Mode = "local"
	ModeSSH        Mode = "ssh"
	ModeSrun       Mode = "srun"
	ModeRendezvous Mode = "rendezvous"
)

// Choice is a mode with its nodes.
type Choice struct {
	Mode Mode
	// Source names the flag or variable that decided, if any did.
	Source string
	// Hosts are the job's nodes. At a rendezvous they are placeholders for those
	// that are needed to start.
	Hosts []job.Host

	spec    *job.Spec
	meeting meeting
}

// Choose picks the first that applies of: -H or --hostfile; a rendezvous that
// --nnodes asks for; this node, in torchrun's style or inside a rank; the other
// tasks of an srun step; the allocation, or a host file that a variable names; this node.
// At a rendezvous it leaves in spec the MasterPort that ranks may use, or 0.
func Choose(spec *job.Spec) (Choice, error) {
	c := Choice{Mode: ModeLocal, Hosts: []job.Host{{}}, spec: spec}
	getenv := spec.Environ.Getenv
	var err error
	switch {
	case len(spec.Nodes.Hosts) > 0 || spec.Nodes.HostFile != "":
		err = c.useNamedHosts()
	case spec.Rendezvous.MaxNodes > 1:
		err = c.meetByFlags()
	case spec.Style == job.StyleTorchrun, spec.Rendezvous.Standalone, getenv(env.VarJobID) != "":
	case isStepTask(getenv):
		err = c.meetInStep()
	default:
		err = c.useAllocation()
	}
	if err != nil {
		return Choice{}, job.Usagef("%w", err)
	}
	return c, nil
}

// String says how the agents start, and why.
func (c Choice) String() string {
	if c.Source == "" {
		return string(c.Mode)
	}
	text := string(c.Mode) + ", by " + c.Source
	if m := c.meeting; c.Mode == ModeRendezvous {
		text += ", at " + m.addresses()[0]
		if m.NodeRank != noRank {
			text += ", as node " + strconv.Itoa(m.NodeRank)
		}
	}
	return text
}

// Open starts the fleet that this gorun coordinates. If another gorun
// coordinates, it waits to be let into the job and returns the stream that
// leads there.
func (c Choice) Open(ctx context.Context, log zerolog.Logger) (nodeset.Fleet, io.ReadWriteCloser, error) {
	switch c.Mode {
	case ModeSSH:
		starter, err := newSSHStarter(c.spec)
		return &startedFleet{starter: starter, hosts: c.Hosts, log: log}, nil, err
	case ModeSrun:
		starter, err := newSrunStarter(c.spec)
		return &startedFleet{starter: starter, hosts: c.Hosts, log: log}, nil, err
	case ModeRendezvous:
		return c.meeting.attend(ctx, c.spec, log)
	}
	nodes, err := nodeset.Single(c.Hosts[0])
	return nodes, nil, err
}

func (c *Choice) useNamedHosts() error {
	if c.spec.Style == job.StyleTorchrun {
		return job.Usagef("-H and --hostfile start agents on other nodes, which a command in torchrun's style never does: " +
			"count ranks with -np or -H a:4,b:4, or run one gorun a node with --nnodes")
	}
	var filed []job.Host
	var err error
	if path := c.spec.Nodes.HostFile; path != "" {
		if filed, err = hostfile.ReadFile(path); err != nil {
			return err
		}
		if len(c.spec.Nodes.Hosts) == 0 {
			return c.useHosts("--hostfile", filed)
		}
	}
	listed, err := hostfile.ParseList(c.spec.Nodes.Hosts...)
	if err != nil {
		return err
	}
	// With both, -H picks from the file, as in Open MPI.
	for i := 0; filed != nil && i < len(listed); i++ {
		j := slices.IndexFunc(filed, func(h job.Host) bool { return h.Name == listed[i].Name })
		if j < 0 {
			return job.Usagef("-H names %s, which is not in %s: add it there, or give only one of the two", listed[i].Name, c.spec.Nodes.HostFile)
		}
		slots, user := cmp.Or(listed[i].Slots, filed[j].Slots), cmp.Or(listed[i].User, filed[j].User)
		if c.spec.Style == job.StyleMpirun { // there, the file's slots do not count
			slots = max(listed[i].Slots, 1)
		}
		listed[i] = filed[j]
		listed[i].Slots, listed[i].User, listed[i].Mentions = slots, user, nil
	}
	return c.useHosts("-H", listed)
}

// useHosts reaches the given hosts as cheaply as it can.
func (c *Choice) useHosts(source string, given []job.Host) error {
	_, text := firstSet(c.spec.Environ.Getenv, slotsVars)
	slots, _ := strconv.Atoi(text) // Open MPI also takes words, such as "cores", which leave it to the plan
	c.spec.Nodes.DefaultSlots = cmp.Or(c.spec.Nodes.DefaultSlots, max(slots, 0))
	for i := range given {
		given[i].Slots = cmp.Or(given[i].Slots, c.spec.Nodes.DefaultSlots)
	}
	c.Source, c.Hosts = source, mergeLocal(given)
	switch {
	case len(c.Hosts) == 1 && isThisMachine(c.Hosts[0]):
		c.Mode = ModeLocal
	case c.spec.Nodes.Rsh == "" && inSlurmJob(c.spec.Environ.Getenv, c.Hosts):
		c.Mode = ModeSrun // many clusters allow no ssh between compute nodes
	default:
		c.Mode = ModeSSH
	}
	return nil
}

func inSlurmJob(getenv func(string) string, given []job.Host) bool {
	allocated, _ := hostfile.SlurmJob(getenv) // if the list is unreadable, ssh remains
	names := map[string]bool{}
	for _, h := range allocated {
		names[h.Name] = true
	}
	return !slices.ContainsFunc(given, func(h job.Host) bool { return !names[h.Name] || h.User != "" || h.Port != 0 })
}

// isStepTask reports whether srun started this process, along with its like on
// the step's other nodes. An interactive shell has no such company.
func isStepTask(getenv func(string) string) bool {
	// Higher numbers stand for the batch, extern and interactive steps.
	const lastStep = 0xfffffff0
	step, err := strconv.ParseUint(getenv("SLURM_STEP_ID"), 10, 32)
	return err == nil && step <= lastStep && getenv("SLURM_NODEID") != "" && getenv("SLURM_STEP_NODELIST") != "" && getenv("SLURM_PTY_PORT") == ""
}

// The variables of Open MPI 4, Open MPI 5, Hydra and Intel MPI.
var (
	slotsVars = []string{"OMPI_MCA_orte_set_default_slots", "PRTE_MCA_prte_set_default_slots", "I_MPI_PERHOST"}
	rshVars   = []string{
		"OMPI_MCA_plm_rsh_agent", "OMPI_MCA_orte_rsh_agent", "PRTE_MCA_plm_ssh_agent", "HYDRA_LAUNCHER_EXEC", "I_MPI_HYDRA_BOOTSTRAP_EXEC",
	}
	rshArgsVars = []string{
		"OMPI_MCA_plm_rsh_args", "PRTE_MCA_plm_ssh_args",
		"HYDRA_LAUNCHER_EXTRA_ARGS", "HYDRA_LAUNCH_EXTRA_ARGS", "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
	}
)

func firstSet(getenv func(string) string, names []string) (name, value string) {
	for _, name := range names {
		if value := getenv(name); value != "" {
			return name, value
		}
	}
	return "", ""
}
