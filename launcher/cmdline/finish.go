package cmdline

import (
	"cmp"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// finish settles what depends on several flags.
func (p *parser) finish() error {
	spec := &p.spec
	spec.Style = p.style()
	if spec.Style == job.StyleTorchrun && !p.isGiven(&spec.Output.Stdin) {
		spec.Output.Stdin = job.StdinShared
	}
	if spec.Rendezvous.Standalone {
		if spec.Rendezvous.MinNodes > 1 {
			return job.Usagef("--standalone means this node alone, but --nnodes asks for %d: drop one of them",
				spec.Rendezvous.MinNodes)
		}
		spec.Rendezvous = job.Rendezvous{Standalone: true, NodeRank: -1}
	}
	if r := spec.Rendezvous; r.Backend != "c10d" && r.Backend != "etcd" && r.NodeRank >= max(r.MaxNodes, 1) {
		return job.Usagef("--node-rank %d needs --nnodes %d or more: nodes are numbered from 0", r.NodeRank,
			r.NodeRank+1)
	}
	if spec.Failure.FullStacks && spec.Failure.Inspect == "off" {
		return job.Usagef("--get-stack-traces conflicts with --inspect off: drop one of them")
	}
	if err := p.finishSrun(); err != nil {
		return err
	}
	if err := p.finishPrograms(); err != nil {
		return err
	}
	if err := p.finishHosts(); err != nil {
		return err
	}
	if err := p.finishLayout(); err != nil {
		return err
	}
	p.finishDialect()
	return nil
}

// finishPrograms gives each program what was said for all, where it has nothing of its own.
func (p *parser) finishPrograms() error {
	common, alone := p.common, len(p.finished) == 1 && !p.inAppFile
	for i, own := range p.finished {
		if alone && own.Dir != "" && common.Dir != "" && own.Dir != common.Dir {
			return job.Usagef("%s conflicts with %s: drop one of them", p.decisions[&own.Dir].text,
				p.decisions[&common.Dir].text)
		}
		program := &p.spec.Programs[i]
		// To both of MPI's launchers, a working directory before the first -np is the first program's.
		if i == 0 || p.inAppFile || p.spec.Style != job.StyleMpirun {
			program.Dir = cmp.Or(own.Dir, common.Dir)
		}
		program.Path, program.Env = cmp.Or(own.Path, common.Path), slices.Concat(common.Env, own.Env)
		program.Clean = common.Clean
		if !p.isGiven(&own.Bare) {
			program.Bare = common.Bare
		}
		if p.prefix != "" {
			p.prepend(program, "PATH", string(p.prefix)+"/bin")
			p.prepend(program, "LD_LIBRARY_PATH", string(p.prefix)+"/lib")
		}
	}
	return nil
}

// prepend puts a folder at the front of a program's search path.
func (p *parser) prepend(program *job.Program, variable, folder string) {
	if rest := slices.Concat(p.spec.Environ, program.Env).Getenv(variable); rest != "" {
		folder += ":" + rest
	}
	program.Env = append(program.Env, variable+"="+folder)
}

func (p *parser) finishHosts() error {
	spec := &p.spec
	if p.launcher == "fork" { // each host's agent starts on this machine
		spec.Nodes.Rsh = cmp.Or(spec.Nodes.Rsh, "/bin/sh -c 'exec /bin/sh'")
	}
	if d, given := p.decisions[allocatorKey]; given && !p.namesHosts() {
		return job.Usagef("%s: choosing the scheduler by this key is not supported: leave it out, "+
			"or name the hosts with -H", d.text)
	}
	switch named := p.namesHosts(); {
	case named && spec.Style == job.StyleTorchrun:
		return job.Usagef("torchrun starts nothing on other hosts: " +
			"call gorun by its own name for -H, --hostfile and --rankfile")
	case named && (spec.Rendezvous.MaxNodes > 1 || spec.Rendezvous.Standalone):
		return job.Usagef("-H and --hostfile have gorun start the nodes, which --nnodes and --standalone rule out: " +
			"use one or the other")
	}
	if !p.typed[p.flagNamed("-H")] && !p.typed[p.flagNamed("--hostfile")] {
		spec.Nodes.HostFile = p.defaultHostFile
		return nil
	}
	return p.finishHostLists()
}

func (p *parser) finishLayout() error {
	spec, layout := &p.spec, &p.spec.Layout
	total := 0
	for _, program := range spec.Programs {
		if total += program.Ranks; program.Ranks == 0 && len(spec.Programs) > 1 && layout.PerNode > 0 {
			return job.Usagef("%s needs -np: the ranks a node are those of all the job's programs", program.Args[0])
		}
	}
	if total > job.MaxRanks {
		return job.Usagef("%d ranks are too many: the limit is %d", total, job.MaxRanks)
	}
	countedByPET := p.decisions[&layout.PerNode].precedence == byPET
	if total > 0 && countedByPET && spec.Rendezvous.MaxNodes <= 1 {
		layout.PerNode, layout.PerUnit = 0, ""
	}
	layout.PerNodeIsExact = total > 0 && layout.PerNode > 0 &&
		(countedByPET || p.typed[p.flagNamed("--nproc-per-node")])
	if total == 0 && spec.Style == job.StyleTorchrun {
		layout.PerNode = cmp.Or(layout.PerNode, 1)
	}
	if layout.PerNode > 0 && (spec.Nodes.RankFile != "" || spec.Nodes.InSequence) {
		return job.Usagef("%s conflicts with %s: drop one of them", p.decisions[&layout.PerNode].text,
			p.decisions[&spec.Nodes.InSequence].text)
	}
	bindingGiven := p.isGiven(&layout.BindTo)
	// To map ranks to sockets or cores is to ask for binding, as it is to Open MPI.
	if !bindingGiven && layout.MapBy != job.UnitNode && layout.CPUsPerRank == 0 {
		layout.BindTo = layout.MapBy
	}
	if bindingGiven && layout.BindTo != job.UnitCore && layout.BindTo != job.UnitThread && layout.CPUsPerRank > 0 {
		return job.Usagef("%s binds each rank to a number of cores, which %s rules out: drop one of them",
			p.decisions[&layout.CPUsPerRank].text, p.decisions[&layout.BindTo].text)
	}
	return p.finishCPUSets()
}
