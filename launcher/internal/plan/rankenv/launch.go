// Package rankenv works out how each of a node's ranks starts: its command, its variables, its CPUs,
// and where its output goes.
package rankenv

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/place"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/program"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Site is one node's part in an attempt.
type Site struct {
	// Node indexes [jobplan.Plan.Nodes].
	Node   int
	Survey jobplan.Survey
	// Socket names the agent's socket.
	Socket string
	// Environ is the node's own environment, as its agent was given it.
	Environ job.Strings
	// DryRun takes a program that is missing here as typed, since it may be on other nodes only.
	DryRun bool
	// firstRank is the number in the job of the plan's rank 0.
	firstRank int
}

// rank is all that decides how one rank starts.
type rank struct {
	spec                 *job.Spec
	plan                 *jobplan.Plan
	attempt              *jobplan.Attempt
	site                 *Site
	rank, local, program int
}

func (r *rank) host() string   { return r.plan.Nodes[r.site.Node].Name }
func (r *rank) localSize() int { return len(r.plan.Nodes[r.site.Node].Ranks) }

func (r *rank) devices() jobplan.Devices { return place.Devices(r.plan.Backend, &r.site.Survey) }

// seat counts a rank that is shown one device among those of all goruns in the allocation. Others pick theirs by the
// local rank.
func (r *rank) seat() int {
	if layout := &r.spec.Layout; (layout.VirtualLocalRank || r.spec.Map != nil) && layout.Seats != nil {
		return place.Seats(layout, r.site.Node, r.localSize())[r.local]
	}
	return r.local
}

func (r *rank) device() int {
	if count := len(r.devices().List); count > 0 {
		return r.seat() % count
	}
	return env.NoDevice
}

// Launches returns how this node's ranks start, by local rank. It runs on that node.
func Launches(spec *job.Spec, p *jobplan.Plan, attempt jobplan.Attempt, site Site) ([]jobplan.Launch, error) {
	if site.Node >= len(p.Nodes) || len(p.Nodes[site.Node].Ranks) == 0 {
		return nil, nil
	}
	ranks := p.Nodes[site.Node].Ranks
	masks, err := place.BindNode(spec, p, site.Node, &site.Survey)
	if err != nil {
		return nil, err
	}
	launches := make([]jobplan.Launch, len(ranks))
	var found program.Command
	var shared, environ variables
	var pairs []string
	for i, number := range ranks {
		// A node with a command line of its own may have fewer programs than the coordinator.
		r := rank{spec, p, &attempt, &site, number, i, min(p.Program(number), len(spec.Programs)-1)}
		if i == 0 || r.program != launches[i-1].Program {
			asked := &spec.Programs[r.program]
			shared = programEnviron(spec, asked, &site)
			switch found, err = program.Find(spec, asked, shared.lookup); {
			case err != nil && site.DryRun:
				found = program.Command{Head: asked.Args[:1], Rest: asked.Args[1:]}
			case err != nil:
				return nil, err
			case asked.Dir != "":
				shared["PWD"] = found.Dir
			}
			r.setSlurmJob(shared)
			environ, pairs = maps.Clone(shared), nil
		}
		if err := r.setVariables(environ, shared); err != nil {
			return nil, err
		}
		pairs = environ.pairsLike(pairs)
		launches[i] = jobplan.Launch{
			Rank: r.number(), LocalRank: r.local, Program: r.program,
			Path: found.Path, Args: r.arguments(&found), Env: pairs, Dir: found.Dir, CPUs: masks[i], Device: r.device(),
			Stdout: r.route(job.Stdout), Stderr: r.route(job.Stderr), ErrorFile: r.errorFile(),
		}
		if spec.Map != nil {
			r.asSlot(&launches[i])
		}
		if spec.Layout.ReportBindings {
			launches[i].Note = r.describeBinding(masks[i])
		}
	}
	return launches, nil
}

func (r *rank) arguments(c *program.Command) []string {
	var extra []string
	if r.spec.Torch.LocalRankArg {
		extra = []string{"--local-rank=" + strconv.Itoa(r.deviceRank())}
	}
	return slices.Concat(c.Head, extra, c.Rest)
}

func (r *rank) describeBinding(cpus []int) string {
	if cpus == nil {
		return fmt.Sprintf("rank %d on %s is not bound (CPUs %s)", r.rank, r.host(), textio.Ranges(r.site.Survey.CPUs))
	}
	return fmt.Sprintf("rank %d on %s is bound to CPUs %s", r.rank, r.host(), textio.Ranges(cpus))
}
