package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/job"
)

func (c *Choice) useNamedHosts() error {
	nodes := &c.Spec.Nodes
	if c.Spec.Style == job.StyleTorchrun {
		return errors.New("-H and --hostfile start agents on other nodes, which a command in torchrun's style " +
			"never does: count ranks with -np or -H a:4,b:4, or run one gorun a node with --nnodes")
	}
	var filed []job.Host
	if nodes.HostFile != "" {
		var err error
		if filed, err = hostfile.ReadFile(nodes.HostFile); err != nil {
			return err
		}
		if len(nodes.Hosts) == 0 {
			c.useHosts("--hostfile", filed)
			return nil
		}
	}
	listed := slices.Clone(nodes.Hosts)
	// With both, -H picks from the file, as in Open MPI.
	for i := 0; filed != nil && i < len(listed); i++ {
		j := slices.IndexFunc(filed, func(h job.Host) bool { return h.Name == listed[i].Name })
		if j < 0 {
			return fmt.Errorf("-H names %s, which is not in %s: add it there, or give only one of the two",
				listed[i].Name, nodes.HostFile)
		}
		slots, user := cmp.Or(listed[i].Slots, filed[j].Slots), cmp.Or(listed[i].User, filed[j].User)
		if c.Spec.Style == job.StyleMpirun { // there, the file's slots do not count
			slots = max(listed[i].Slots, 1)
		}
		listed[i] = filed[j]
		listed[i].Slots, listed[i].User, listed[i].Mentions = slots, user, nil
	}
	c.useHosts("-H", listed)
	return nil
}

// useHosts reaches the given hosts as cheaply as it can.
func (c *Choice) useHosts(source string, given []job.Host) {
	nodes, getenv := &c.Spec.Nodes, c.Spec.Environ.Getenv
	// Open MPI also takes words, such as "cores", which leave it to the plan.
	slots, _ := strconv.Atoi(cmp.Or(getenv("OMPI_MCA_orte_set_default_slots"),
		getenv("PRTE_MCA_prte_set_default_slots"), getenv("I_MPI_PERHOST")))
	nodes.DefaultSlots = cmp.Or(nodes.DefaultSlots, max(slots, 0))
	for i := range given {
		given[i].Slots = cmp.Or(given[i].Slots, nodes.DefaultSlots)
	}
	c.Source, c.Hosts = source, mergeLocal(given)
	switch {
	case len(c.Hosts) == 1 && nodeset.IsLocal(c.Hosts[0]):
		c.Mode = ModeLocal
	case nodes.Rsh == "" && hostfile.InSlurmJob(getenv, c.Hosts):
		c.Mode = ModeSrun // many clusters allow no ssh between compute nodes
	default:
		c.Mode = ModeSSH
	}
}

// useAllocation takes the hosts that the environment offers, if any. As with their owners, the host
// files of Hydra and Intel MPI come before an allocation, and Open MPI's only stand in for one.
func (c *Choice) useAllocation() error {
	environ := c.Spec.Environ
	switch {
	case environ.Getenv("HYDRA_HOST_FILE") != "":
		return c.useHostFile("HYDRA_HOST_FILE", job.DialectHydra)
	case environ.Getenv("I_MPI_HYDRA_HOST_FILE") != "":
		return c.useHostFile("I_MPI_HYDRA_HOST_FILE", "")
	}
	allocated, err := hostfile.Allocated(environ, cmp.Or(c.Spec.Nodes.Scheduler, environ.Getenv("HYDRA_RMK")))
	c.allocated = allocated.Scheduler == "slurm"
	switch {
	case err != nil:
	case c.allocated && c.Spec.Nodes.Rsh == "":
		c.Mode, c.Source, c.Hosts = ModeSrun, allocated.Variable, allocated.Hosts
	case allocated.Hosts != nil:
		c.useHosts(allocated.Variable, allocated.Hosts)
	case environ.Getenv("OMPI_MCA_orte_default_hostfile") != "":
		return c.useHostFile("OMPI_MCA_orte_default_hostfile", job.DialectOpenMPI)
	case environ.Getenv("PRTE_MCA_prte_default_hostfile") != "":
		return c.useHostFile("PRTE_MCA_prte_default_hostfile", job.DialectOpenMPI)
	}
	return err
}

func (c *Choice) useHostFile(variable string, dialect job.Dialect) error {
	nodes := &c.Spec.Nodes
	nodes.HostFile, nodes.Dialect = c.Spec.Environ.Getenv(variable), cmp.Or(nodes.Dialect, dialect)
	filed, err := hostfile.ReadFile(nodes.HostFile)
	if err != nil {
		return fmt.Errorf("%s: %w", variable, err)
	}
	c.useHosts(variable, filed)
	return nil
}

// keepSpares takes the spares from the end of the hosts.
func (c *Choice) keepSpares() error {
	count := c.Spec.Nodes.Spares
	switch working := len(c.Hosts) - count; {
	case count <= 0:
	case c.Mode == ModeRendezvous:
		return errors.New("--spares is for hosts on which gorun starts the agents: " +
			"in a rendezvous, each gorun beyond --nnodes waits as a spare")
	case working < 1:
		return fmt.Errorf("--spares %d leaves no host for the ranks, as the job has %d: "+
			"name more with -H or --hostfile, or allocate more", count, len(c.Hosts))
	default:
		c.Hosts, c.Spares = c.Hosts[:working], c.Hosts[working:]
	}
	return nil
}

// mergeLocal makes one host of all the names for this machine.
func mergeLocal(given []job.Host) []job.Host {
	var merged []job.Host
	local := -1
	for _, h := range given {
		switch {
		case !nodeset.IsLocal(h):
			merged = append(merged, h)
		case local < 0:
			local = len(merged)
			merged = append(merged, h)
		default:
			merged[local].Slots, merged[local].MaxSlots = max(merged[local].Slots, 1)+max(h.Slots, 1), 0
			merged[local].Mentions = slices.Concat(merged[local].Mentions, h.Mentions)
		}
	}
	return merged
}
