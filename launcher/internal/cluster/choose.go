// Package cluster brings up a job's agents on several nodes. [Choose] decides
// how, from the command line and the scheduler's variables, and [Choice.Open] does it.
//
// gorun starts the agents itself (packages ssh and slurm), or they meet (package rendezvous). All
// ways end in a [nodeset.Fleet]. They read the environment of the job's Spec, never this process's.
package cluster

import (
	"context"
	"fmt"
	"io"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/rendezvous"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/slurm"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/ssh"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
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
	// Spares are the hosts that --spares keeps back.
	Spares []job.Host

	// Spec is the job, with what the choice has settled: its host file and dialect,
	// its default slots, and the MasterPort that ranks may use.
	Spec job.Spec

	meeting *rendezvous.Meeting
	// allocated says that the hosts are a Slurm allocation's. pool holds those that TakeSlots may choose from.
	allocated bool
	pool      []job.Host
}

// Choose picks the first that applies of: -H, --hostfile or a rank file; a rendezvous that
// --nnodes asks for; this node, in torchrun's style or inside a rank; the other
// tasks of an srun step; the allocation, or a host file that a variable names; this node.
func Choose(spec job.Spec) (Choice, error) {
	c := Choice{Mode: ModeLocal, Hosts: []job.Host{{}}, Spec: spec}
	getenv := spec.Environ.Getenv
	pinned, err := readPins(&c.Spec)
	switch {
	case err != nil:
	case len(spec.Nodes.Hosts) > 0 || spec.Nodes.HostFile != "":
		err = c.useNamedHosts()
	case pinned.complete:
		c.Hosts = nil
	case spec.Rendezvous.MaxNodes > 1:
		err = c.meet("--nnodes", rendezvous.ByFlags)
	case spec.Style == job.StyleTorchrun, spec.Rendezvous.Standalone, getenv(env.VarJobID) != "":
	case hostfile.IsStepTask(getenv):
		err = c.meet("SLURM_STEP_NODELIST", rendezvous.InStep)
	default:
		err = c.useAllocation()
	}
	if err == nil {
		err = c.settle(pinned)
	}
	if err != nil {
		return Choice{}, job.Usagef("%w", err)
	}
	rendezvous.HidePassword(&c.Spec)
	return c, nil
}

func (c *Choice) meet(source string, find func(*job.Spec) (*rendezvous.Meeting, error)) error {
	m, err := find(&c.Spec)
	if err == nil && m != nil {
		c.Mode, c.Source, c.Hosts, c.meeting = ModeRendezvous, source, m.Hosts, m
		c.Spec.Rendezvous.MasterPort = m.MasterPort(c.Spec.Rendezvous.MasterPort)
	}
	return err
}

// String says how the agents start, and why.
func (c Choice) String() string {
	switch {
	case c.Source == "":
		return string(c.Mode)
	case c.meeting != nil:
		return fmt.Sprintf("%s, by %s, %v", c.Mode, c.Source, c.meeting)
	}
	return string(c.Mode) + ", by " + c.Source
}

// Prepare returns how this node's agents must be started. It comes once, before Open, and Close undoes it.
func (c Choice) Prepare(parent spawn.Options) (spawn.Options, error) {
	parent.Env = c.Spec.Environ
	if c.meeting == nil {
		return parent, nil
	}
	return c.meeting.Prepare(&c.Spec, parent)
}

// Durable reports whether the job outlives its coordinator. A node that has lost that then calls Open again.
func (c Choice) Durable() bool { return c.meeting != nil && c.meeting.Durable() }

// Close is called once nothing of the job is left on this node.
func (c Choice) Close() {
	if c.meeting != nil {
		c.meeting.Close()
	}
}

// Open starts the fleet that this gorun coordinates. If another gorun
// coordinates, it waits to be let into the job and returns the stream that
// leads there.
func (c Choice) Open(
	ctx context.Context, parent spawn.Options, log zerolog.Logger,
) (nodeset.Fleet, io.ReadWriteCloser, error) {
	switch c.Mode {
	case ModeSSH:
		starter, err := ssh.New(&c.Spec, parent)
		return nodeset.Started(starter, c.Hosts, c.Spares, log), nil, err
	case ModeSrun:
		starter, err := slurm.New(&c.Spec, parent)
		return nodeset.Started(starter, c.Hosts, c.Spares, log), nil, err
	case ModeRendezvous:
		return c.meeting.Attend(ctx, &c.Spec, parent, log)
	}
	nodes, err := nodeset.Single(parent, c.Hosts[0])
	return nodes, nil, err
}

// Warning says so if a command in torchrun's style stays on one node of several, and nothing has asked for that.
func (c Choice) Warning() string {
	spec, getenv := &c.Spec, c.Spec.Environ.Getenv
	meant := spec.Rendezvous.Standalone || spec.Rendezvous.MaxNodes > 0 || getenv(env.VarJobID) != ""
	if meant || spec.Style != job.StyleTorchrun {
		return ""
	}
	const quiet = "--standalone says that this is meant"
	if hostfile.IsStepTask(getenv) {
		if nodes, _ := hostfile.SlurmStep(getenv); len(nodes) > 1 {
			return fmt.Sprintf("srun started this command on %d nodes, but in torchrun's style "+
				"each runs a job of its own: add --nnodes %[1]d to join them; %s", len(nodes), quiet)
		}
		return ""
	}
	offered := Choice{Spec: c.Spec}
	if err := offered.useAllocation(); err != nil {
		return fmt.Sprintf("all ranks run on this node, whatever the allocation holds (%s): %v", quiet, err)
	} else if len(offered.Hosts) < 2 {
		return ""
	}
	return fmt.Sprintf("%s names %d nodes, but in torchrun's style all ranks run on this one: "+
		"use gorun -np, or start the command on each node with --nnodes %[2]d; %s",
		offered.Source, len(offered.Hosts), quiet)
}
