package cmdline

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// mpiFlags are those of Open MPI 4 and 5 and of Hydra that --help leaves out.
func (p *parser) mpiFlags() []flag {
	flags := slices.Concat(p.openMPIFlags(), p.hydraFlags(), harmlessMPIFlags(), refusedMPIFlags())
	dialects := map[peers]job.Dialect{openMPI: job.DialectOpenMPI, hydra: job.DialectHydra}
	for i := range flags {
		flags[i].dialect = dialects[flags[i].peers]
	}
	return flags
}

// as is one of Open MPI's flags that stands for another, whose value is format with the flag's own, if any, as %s.
func (p *parser) as(names, args, other, format string) flag {
	return flag{peers: openMPI, names: names, args: args,
		help: "as " + other + " " + strings.ReplaceAll(format, "%s", args),
		set: setter{arity: strings.Count(format, "%s"), apply: func(values []string) error {
			return p.apply(p.flagNamed(other), []string{strings.ReplaceAll(format, "%s", strings.Join(values, ""))})
		}}}
}

func (p *parser) openMPIFlags() []flag {
	return []flag{
		p.as("--pernode", "", "-N", "1"),
		p.as("--npersocket", "N", "--map-by", "ppr:%s:socket"),
		p.as("--ppr", "N:UNIT", "--map-by", "ppr:%s"),
		p.as("--bynode", "", "--map-by", "node"),
		p.as("--byslot", "", "--map-by", "slot"),
		p.as("--bycore", "", "--map-by", "core"),
		p.as("--cpus-per-proc --cpus-per-rank", "N", "--map-by", ":PE=%s"),
		p.as("--bind-to-core", "", "--bind-to", "core"),
		p.as("--bind-to-socket", "", "--bind-to", "socket"),
		{peers: openMPI, names: "--rank-by", args: "POLICY", set: one(p.rankBy),
			help: "slot numbers ranks node after node; core, hwthread and fill also socket after socket; " +
				"node numbers them across the nodes in turn"},
		{peers: openMPI, names: "--oversubscribe", set: constant(p, false, &p.spec.Layout.NoOversubscribe),
			help: "allow more ranks than slots, which is the default"},
		{peers: openMPI, names: "--nooversubscribe", set: p.turnOn(&p.spec.Layout.NoOversubscribe),
			help: "refuse more ranks than slots, or than cores on a host without slots"},
		{peers: openMPI, names: "--use-hwthread-cpus", set: p.turnOn(&p.spec.Layout.HardwareThreads),
			help: "count hardware threads in place of cores, for PE=N and --nooversubscribe"},
		{peers: openMPI, names: "--default-hostfile", args: "FILE", set: text(p, &p.defaultHostFile),
			help: "the host file, unless -H or --hostfile is given"},
		{peers: openMPI, names: "--path", args: "DIRS",
			help: "search these folders for the program before PATH",
			set:  one(func(path string) error { return p.setPath(&p.scope().Path, path) })},
		{peers: openMPI, names: "--prefix", args: "DIR",
			help: "put DIR/bin first on the ranks' PATH, and DIR/lib on their LD_LIBRARY_PATH",
			set:  one(func(path string) error { return p.setPath(&p.prefix, path) })},
		{peers: openMPI, names: "--mca --gmca --omca --gomca --prtemca --gprtemca", args: "KEY VALUE",
			help: "set OMPI_MCA_KEY for the ranks; keys for the launcher are listed below",
			set:  two(p.setMCA)},
		{peers: openMPI, names: "--pmixmca --gpmixmca", args: "KEY VALUE",
			help: "set PMIX_MCA_KEY for the ranks",
			set:  two(func(name, value string) error { return p.setVariable(p.common, "PMIX_MCA_"+name, value) })},
		{peers: openMPI, names: "--output-filename --output-directory", args: "DIR[:nojobid,nocopy]",
			help: "also write DIR/1/rank.N/stdout and stderr",
			set:  one(p.setOutputFolder)},
		{peers: openMPI, names: "--output", args: "DIRECTIVE,...", set: one(p.setOutputDirectives),
			help: "tag, timestamp, merge-stderr-to-stdout and dir=DIR act as their flags do; others are refused"},
		{peers: openMPI, names: "--set-cwd-to-session-dir", set: p.turnOn(&p.spec.Preload.Enter), perProgram: true,
			help: "start the ranks in the folder that --preload-files fills"},
		{peers: openMPI, names: "--display", args: "WHAT",
			set:  one(func(string) error { return assign(p, &p.spec.Layout.ReportBindings, true) }),
			help: "as --report-bindings"},
	}
}

func (p *parser) hydraFlags() []flag {
	var flags []flag
	for _, scope := range []struct {
		prefix, whom string
		section      **section
	}{{"-genv", "all programs", &p.common}, {"-env", "the next program", &p.current}} {
		bare := func(on bool) error { return assign(p, &(*scope.section).Bare, on) }
		flags = append(flags,
			flag{peers: hydra, names: scope.prefix, args: "NAME VALUE", help: "set a variable for " + scope.whom,
				takesPair: true, perProgram: scope.section == &p.current,
				set: two(func(name, value string) error { return p.setVariable(*scope.section, name, value) })},
			flag{peers: hydra, names: scope.prefix + "list", args: "NAME,...",
				help: "send only these variables to other nodes, for " + scope.whom,
				set: one(func(list string) error {
					return cmp.Or(bare(true), p.exportList(*scope.section, list, ","))
				})},
			flag{peers: hydra, names: scope.prefix + "none", help: "send no variable to other nodes, for " + scope.whom,
				set: none(func() error { return bare(true) })},
			flag{peers: hydra, names: scope.prefix + "all",
				help: "send every variable to other nodes, for " + scope.whom + ", which is the default",
				set:  none(func() error { return bare(false) })})
	}
	return append(flags,
		flag{peers: hydra, names: "-pmi-port", set: p.turnOn(&p.spec.Collectives.PMIPort),
			help: "serve PMI on a loopback port, for wrappers that close descriptors"},
		flag{peers: hydra, names: "-usize", args: "N", set: one(p.setUniverse),
			help: "set MPI_UNIVERSE_SIZE; SYSTEM and INFINITE count the slots, which is the default"},
		flag{peers: hydra, names: "-prepend-pattern", args: "PATTERN", set: p.pattern(&p.spec.Output.Tag),
			help: "put this before each line, with %r for the rank, %h for the host and %p for the node's number"},
		flag{peers: hydra, names: "-outfile-pattern -outfile", args: "PATTERN",
			help: "send stdout to files so named",
			set:  p.pattern(&p.spec.Output.StdoutPattern)},
		flag{peers: hydra, names: "-errfile-pattern -errfile", args: "PATTERN",
			help: "send stderr to files so named",
			set:  p.pattern(&p.spec.Output.StderrPattern)},
		flag{peers: hydra, names: "-launcher -bootstrap", args: "NAME",
			help: "fork starts every host's ranks on this machine; ssh and slurm leave the choice between them to " +
				"gorun; others are refused",
			set: one(func(name string) error {
				known := onlyValues("gorun starts nodes by ssh or srun: --rsh names another command", "ssh", "slurm",
					"fork")
				return cmp.Or(known(name), assign(p, &p.launcher, name))
			})},
		flag{peers: hydra, names: "-rmk", args: "NAME", set: text(p, &p.spec.Nodes.Scheduler),
			help: "take the hosts from this scheduler alone: slurm, pbs, lsf, sge, ll, cobalt or flux; " +
				"user takes them from none"},
		flag{peers: hydra, names: "-gpus-per-proc", args: "N",
			help: "1 is --virtual-local-rank and auto changes nothing; others are refused",
			set: one(func(count string) error {
				known := onlyValues("a rank sees one device or all: set the visibility variable in a wrapper", "1",
					"auto", "AUTO")
				return cmp.Or(known(count), assign(p, &p.spec.Layout.VirtualLocalRank, count == "1"))
			})},
	)
}

func harmlessMPIFlags() []flag {
	const daemons = "it concerns the peer's own daemons"
	return []flag{
		ignored(openMPI, 0, "--allow-run-as-root", "", "gorun runs as any user"),
		ignored(openMPI, 0, "--noprefix --novm --use-regexp --fwd-mpirun-port --do-not-resolve "+
			"--enable-instant-on-support", "", daemons),
		ignored(openMPI, 0, "--leave-session-attached --debug-daemons-file --show-progress", "", daemons),
		ignored(openMPI, 0, "--display-allocation --display-devel-allocation --display-diffable-map --display-topo "+
			"--output-proctable", "",
			"--dry-run and gorun status show this"),
		ignored(openMPI, 0, "--report-state-on-timeout", "", "--timeout always reports what the ranks are doing"),
		ignored(openMPI, 0, "--disable-recovery --report-child-jobs-separately", "",
			"a failure ends the job, also that of a spawned rank"),
		ignored(openMPI, 1, "--personality", "NAME", "the command's name chooses the style"),
		ignored(hydra, 0, "-print-all-exitcodes", "", "a failure is summed up, and --report has every code"),
		ignored(hydra, 0, "-disable-x -disable-hostname-propagation -profile", "", daemons),
		ignored(hydra, 1, "-demux -topolib -localhost", "NAME", daemons),
	}
}

func refusedMPIFlags() []flag {
	return []flag{
		refused(openMPI, "--cartofile -cf", "place ranks with --rankfile"),
		refused(hydra, "-rankmap -order-nodes", "place ranks with --rankfile or --map-by seq"),
		refused(openMPI, "--max-vm-size --add-host --add-hostfile", "name the hosts with -H or --hostfile"),
		refused(openMPI, "--continuous --enable-recovery",
			"--keep-going lets the other ranks finish, and --max-restarts starts all again"),
		refused(openMPI, "--with-ft", "a failure ends all ranks; --max-restarts starts them again"),
		refused(openMPI, "--tune -am --amca", "give its settings with --mca and -x"),
		refused(openMPI, "--runtime-options --stream-buffering --initial-errhandler --forward-signals",
			"set the library's options with --mca or -x"),
		refused(openMPI, "--debug --tv --stop-on-exec --stop-in-init --stop-in-app",
			"run the debugger as the program: gorun -np 1 gdb ./a : -np 3 ./a"),
		refused(openMPI, "--debugger --xterm", "run the debugger as the program: gorun -np 1 gdb ./a : -np 3 ./a"),
		refused(openMPI, "--launch-agent --exec-agent",
			"put a wrapper before the program, or name another ssh with --rsh"),
		refused(openMPI, "--index-argv-by-rank", "the rank is in GORUN_RANK"),
		refused(openMPI, "--xml", "use --tag-output, --log-dir or --report"),
		refused(openMPI, "--xml-file --report-events", "use --tag-output, --log-dir or --report"),
		refused(openMPI, "--report-pid --report-uri", "gorun ps lists the jobs"),
		refused(openMPI, "--dvm", "each job has its own agents and published names"),
		refused(openMPI|hydra, "--hnp --ompi-server -nameserver",
			"each job has its own published names: start both sides as one job, with : between them"),
		refused(hydra, "-enable-x", "use --rsh 'ssh -X'"),
		refused(hydra, "-hybrid-hosts", "use a folder that all hosts have, with --wdir"),
		refused(openMPI|hydra, "--memory-alloc-kinds", "pass mpi_memory_alloc_kinds to MPI_Session_init"),
	}
}

func (p *parser) setUniverse(value string) error {
	if value == "SYSTEM" || value == "INFINITE" {
		return assign(p, &p.spec.Collectives.Universe, 0)
	}
	return assignNumber(p, &p.spec.Collectives.Universe, value, 1, job.MaxRanks)
}

// pattern rewrites one of Hydra's patterns as a template of [job.Output].
func (p *parser) pattern(field *string) setter {
	return one(func(value string) error {
		template := strings.NewReplacer("$", "$$", "%%", "%", "%r", "${rank}", "%h", "${hostname}", "%p",
			"${node_rank}", "%g", "0").Replace(value)
		if strings.Contains(strings.ReplaceAll(value, "%%", ""), "%t") {
			return errors.New("%t is not supported: use --timestamp-output")
		}
		return cmp.Or(checkText(value), assign(p, field, template))
	})
}

func (p *parser) setOutputFolder(value string) error {
	o, jobFolder := &p.spec.Output, "1"
	o.PatternsCopy = true
	if i := strings.LastIndexByte(value, ':'); i >= 0 {
		directives := policyWords(value[i+1:])
		if !slices.ContainsFunc(directives, func(d string) bool { return d != "nocopy" && d != "nojobid" }) {
			value, o.PatternsCopy = value[:i], !slices.Contains(directives, "nocopy")
			if slices.Contains(directives, "nojobid") {
				jobFolder = ""
			}
		}
	}
	template := filepath.Join(strings.ReplaceAll(value, "$", "$$"), jobFolder, "rank.${padded_rank}", "${stream}")
	return cmp.Or(checkText(value), assign(p, &o.StdoutPattern, template), assign(p, &o.StderrPattern, template))
}

func (p *parser) setOutputDirectives(list string) error {
	for directive := range strings.SplitSeq(list, ",") {
		switch name, value, _ := strings.Cut(directive, "="); strings.ToLower(name) {
		case "tag", "rank", "tag-detailed", "tag-fullname":
			if err := assign(p, &p.spec.Output.Tag, rankTag); err != nil {
				return err
			}
		case "timestamp":
			p.spec.Output.Timestamp = true
		case "merge", "merge-stderr-to-stdout":
			p.spec.Output.MergeStderr = true
		case "dir", "directory":
			if err := p.setOutputFolder(value); err != nil {
				return err
			}
		default:
			return fmt.Errorf("%q is not supported: use tag, timestamp, merge-stderr-to-stdout or dir=DIR; "+
				"-outfile-pattern names a file, as srun's --output does", name)
		}
	}
	return nil
}
