package plan

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Site is one node's part in an attempt.
type Site struct {
	// Node indexes [jobplan.Plan.Nodes].
	Node   int
	Survey jobplan.Survey
	// Socket names the agent's socket.
	Socket string
}

// rank is all that decides how one rank starts.
type rank struct {
	spec                 *job.Spec
	plan                 *jobplan.Plan
	attempt              *jobplan.Attempt
	site                 *Site
	rank, local, program int
}

// ranksOf returns a node's ranks by local rank.
func ranksOf(spec *job.Spec, p *jobplan.Plan, attempt *jobplan.Attempt, site *Site) []rank {
	ranks := make([]rank, len(p.Nodes[site.Node].Ranks))
	for local, number := range p.Nodes[site.Node].Ranks {
		// A node with a command line of its own may have fewer programs than the coordinator.
		program := min(p.Program(number), len(spec.Programs)-1)
		ranks[local] = rank{spec: spec, plan: p, attempt: attempt, site: site, rank: number, local: local, program: program}
	}
	return ranks
}

func (r *rank) host() string   { return r.plan.Nodes[r.site.Node].Name }
func (r *rank) localSize() int { return len(r.plan.Nodes[r.site.Node].Ranks) }

func (r *rank) devices() jobplan.Devices { return devicesFor(r.plan.Backend, &r.site.Survey) }

func (r *rank) device() int {
	if count := len(r.devices().List); count > 0 {
		return r.local % count
	}
	return env.NoDevice
}

// Launches returns how this node's ranks start, by local rank. It runs on that node.
func Launches(spec *job.Spec, p *jobplan.Plan, attempt jobplan.Attempt, site Site) ([]jobplan.Launch, error) {
	if site.Node >= len(p.Nodes) {
		return nil, nil
	}
	ranks := ranksOf(spec, p, &attempt, &site)
	masks, err := bind(&spec.Layout, &site.Survey, devicesFor(p.Backend, &site.Survey), len(ranks))
	if err != nil {
		return nil, err
	}
	launches := make([]jobplan.Launch, len(ranks))
	var found command
	var shared, environ variables
	var pairs []string
	for i, r := range ranks {
		if program := &spec.Programs[r.program]; i == 0 || r.program != ranks[i-1].program {
			shared = programEnviron(spec, program, site.Survey.Hostname)
			if found, err = resolve(spec, program, shared); err != nil {
				return nil, err
			}
			if program.Dir != "" {
				shared["PWD"] = found.dir
			}
			r.setSlurmJob(shared)
			environ, pairs = maps.Clone(shared), nil
		}
		if err := r.setVariables(environ, shared); err != nil {
			return nil, err
		}
		pairs = environ.pairsLike(pairs)
		launches[i] = jobplan.Launch{
			Rank: r.rank, LocalRank: r.local, Program: r.program,
			Path: found.path, Args: r.arguments(&found), Env: pairs, Dir: found.dir, CPUs: masks[i], Device: r.device(),
			Stdout: r.route(job.Stdout), Stderr: r.route(job.Stderr), ErrorFile: r.errorFile(),
		}
		if spec.Layout.ReportBindings {
			launches[i].Note = r.describeBinding(masks[i])
		}
	}
	return launches, nil
}

func (r *rank) arguments(c *command) []string {
	var extra []string
	if r.spec.Torch.LocalRankArg {
		extra = []string{"--local-rank=" + strconv.Itoa(r.deviceRank())}
	}
	return slices.Concat(c.head, extra, c.rest)
}

func (r *rank) describeBinding(cpus []int) string {
	if cpus == nil {
		return fmt.Sprintf("rank %d on %s is not bound (CPUs %s)", r.rank, r.host(), textio.Ranges(r.site.Survey.CPUs))
	}
	return fmt.Sprintf("rank %d on %s is bound to CPUs %s", r.rank, r.host(), textio.Ranges(cpus))
}
