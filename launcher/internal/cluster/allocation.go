package cluster

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// The variables that name a host file. As with their owners, Hydra's and Intel
// MPI's come before an allocation, and Open MPI's only stand in for one.
var (
	hostFileVars        = []string{"HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"}
	defaultHostFileVars = []string{"OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"}
)

// useAllocation takes the hosts that the environment offers, if any.
func (c *Choice) useAllocation() error {
	getenv := c.spec.Environ.Getenv
	if name, path := firstSet(getenv, hostFileVars); path != "" {
		return c.useHostFile(name, path)
	}
	allocated, err := hostfile.Allocated(getenv, cmp.Or(c.spec.Nodes.Scheduler, getenv("HYDRA_RMK")))
	switch {
	case err != nil:
		return err
	case allocated.Scheduler == "slurm" && c.spec.Nodes.Rsh == "":
		c.Mode, c.Source, c.Hosts = ModeSrun, allocated.Variable, allocated.Hosts
		return nil
	case allocated.Hosts != nil:
		return c.useHosts(allocated.Variable, allocated.Hosts)
	}
	if name, path := firstSet(getenv, defaultHostFileVars); path != "" {
		return c.useHostFile(name, path)
	}
	return nil
}

func (c *Choice) useHostFile(variable, path string) error {
	filed, err := hostfile.ReadFile(path)
	if err != nil {
		return job.Usagef("%s: %w", variable, err)
	}
	c.spec.Nodes.HostFile = path
	if variable == "HYDRA_HOST_FILE" {
		c.spec.Nodes.Dialect = cmp.Or(c.spec.Nodes.Dialect, job.DialectHydra)
	} else if !strings.HasPrefix(variable, "I_MPI_") {
		c.spec.Nodes.Dialect = cmp.Or(c.spec.Nodes.Dialect, job.DialectOpenMPI)
	}
	return c.useHosts(variable, filed)
}

// Warning says so if a command in torchrun's style stays on one node of several, and nothing has asked for that.
func (c Choice) Warning() string {
	spec, getenv := *c.spec, c.spec.Environ.Getenv
	meant := spec.Rendezvous.Standalone || spec.Rendezvous.MaxNodes > 0 || getenv(env.VarJobID) != ""
	if meant || spec.Style != job.StyleTorchrun {
		return ""
	}
	const quiet = "--standalone says that this is meant"
	if isStepTask(getenv) {
		if nodes, _ := hostfile.SlurmStep(getenv); len(nodes) > 1 {
			return fmt.Sprintf("srun started this command on %d nodes, but in torchrun's style "+
				"each runs a job of its own: add --nnodes %[1]d to join them; %s", len(nodes), quiet)
		}
		return ""
	}
	offered := Choice{spec: &spec}
	if err := offered.useAllocation(); err != nil {
		return fmt.Sprintf("all ranks run on this node, whatever the allocation holds (%s): %v", quiet, err)
	} else if len(offered.Hosts) < 2 {
		return ""
	}
	return fmt.Sprintf("%s names %d nodes, but in torchrun's style all ranks run on this one: "+
		"use gorun -np, or start the command on each node with --nnodes %[2]d; %s",
		offered.Source, len(offered.Hosts), quiet)
}
