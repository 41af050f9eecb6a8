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
func mpiFlags() []flag {
	return slices.Concat(openMPIFlags(), hydraFlags(), harmlessMPIFlags(), refusedMPIFlags())
}

// as is a flag that stands for another, whose value is format with the flag's own filled in.
func as(of peers, names, args, other, format string) flag {
	return flag{peers: of, names: names, args: args, help: strings.TrimSpace("as " + other + " " + strings.ReplaceAll(format, "%s", args)),
		set: func(p *parser, values []string) error {
			value := strings.ReplaceAll(format, "%s", strings.Join(values, ""))
			return flagNamed(other).apply(p, []string{value})
		}}
}

func openMPIFlags() []flag {
	return []flag{
		as(openMPI, "--pernode", "", "-N", "1"),
		as(openMPI, "--npersocket", "N", "--map-by", "ppr:%s:socket"),
		as(openMPI, "--ppr", "N:UNIT", "--map-by", "ppr:%s"),
		as(openMPI, "--bynode", "", "--map-by", "node"),
		as(openMPI, "--byslot", "", "--map-by", "slot"),
		as(openMPI, "--bycore", "", "--map-by", "core"),
		as(openMPI, "--cpus-per-proc --cpus-per-rank", "N", "--map-by", ":PE=%s"),
		as(openMPI, "--bind-to-core", "", "--bind-to", "core"),
		as(openMPI, "--bind-to-socket", "", "--bind-to", "socket"),
		{peers: openMPI, names: "--rank-by", args: "POLICY",
			help: "slot numbers ranks node after node; core, hwthread and fill also socket after socket; node numbers them across the nodes in turn",
			set:  one((*parser).rankBy)},
		{peers: openMPI, names: "--oversubscribe",
			help: "allow more ranks than slots, which is the default",
			set:  constant(false, func(p *parser) *bool { return &p.spec.Layout.NoOversubscribe })},
		{peers: openMPI, names: "--nooversubscribe",
			help: "refuse more ranks than slots, or than cores on a host without slots",
			set:  turnOn(func(p *parser) *bool { return &p.spec.Layout.NoOversubscribe })},
		{peers: openMPI, names: "--use-hwthread-cpus",
			help: "count hardware threads in place of cores, for PE=N and --nooversubscribe",
			set:  turnOn(func(p *parser) *bool { return &p.spec.Layout.HardwareThreads })},
		{peers: openMPI, names: "--default-hostfile", args: "FILE",
			help: "the host file, unless -H or --hostfile is given",
			set:  text(func(p *parser) *string { return &p.defaultHostFile })},
		{peers: openMPI, names: "--path", args: "DIRS",
			help: "search these folders for the program before PATH",
			set:  anyBytes(func(p *parser) *job.Text { return &p.scope().Path })},
		{peers: openMPI, names: "--prefix", args: "DIR",
			help: "put DIR/bin first on the ranks' PATH, and DIR/lib on their LD_LIBRARY_PATH",
			set:  anyBytes(func(p *parser) *job.Text { return &p.prefix })},
		{peers: openMPI, names: "--mca --gmca --omca --gomca --prtemca --gprtemca", args: "KEY VALUE",
			help: "set OMPI_MCA_KEY for the ranks; keys for the launcher are listed below",
			set:  (*parser).setMCA},
		{peers: openMPI, names: "--pmixmca --gpmixmca", args: "KEY VALUE",
			help: "set PMIX_MCA_KEY for the ranks",
			set:  func(p *parser, v []string) error { return p.setVariable(p.common, "PMIX_MCA_"+v[0], v[1]) }},
		{peers: openMPI, names: "--output-filename --output-directory", args: "DIR[:nojobid,nocopy]",
			help: "also write DIR/1/rank.N/stdout and stderr",
			set:  one((*parser).setOutputFolder)},
		{peers: openMPI, names: "--output", args: "DIRECTIVE,...",
			help: "tag, timestamp, merge-stderr-to-stdout and dir=DIR act as their flags do; others are refused",
			set:  one((*parser).setOutputDirectives)},
		{peers: openMPI, names: "--display", args: "WHAT",
			help: "as --report-bindings",
			set:  turnOn(func(p *parser) *bool { return &p.spec.Layout.ReportBindings })},
	}
}

func hydraFlags() []flag {
	all := func(p *parser) *section { return p.common }
	next := func(p *parser) *section { return p.current }
	var flags []flag
	for _, scope := range []struct {
		prefix, whom string
		section      func(*parser) *section
	}{{"-genv", "all programs", all}, {"-env", "the next program", next}} {
		flags = append(flags,
			flag{peers: hydra, names: scope.prefix, args: "NAME VALUE", help: "set a variable for " + scope.whom,
				set: func(p *parser, v []string) error { return p.setVariable(scope.section(p), v[0], v[1]) }},
			flag{peers: hydra, names: scope.prefix + "list", args: "NAME,...", help: "send only these variables to other nodes, for " + scope.whom,
				set: one(func(p *parser, list string) error {
					return cmp.Or(assign(p, &scope.section(p).Bare, true), p.exportList(scope.section(p), list, ","))
				})},
			flag{peers: hydra, names: scope.prefix + "none", help: "send no variable to other nodes, for " + scope.whom,
				set: turnOn(func(p *parser) *bool { return &scope.section(p).Bare })},
			flag{peers: hydra, names: scope.prefix + "all", help: "send every variable to other nodes, for " + scope.whom + ", which is the default",
				set: constant(false, func(p *parser) *bool { return &scope.section(p).Bare })})
	}
	return append(flags,
		flag{peers: hydra, names: "-pmi-port",
			help: "serve PMI on a loopback port, for wrappers that close descriptors",
			set:  turnOn(func(p *parser) *bool { return &p.spec.Collectives.PMIPort })},
		flag{peers: hydra, names: "-prepend-pattern", args: "PATTERN",
			help: "put this before each line, with %r for the rank, %h for the host and %p for the node's number",
			set:  pattern(func(p *parser) *string { return &p.spec.Output.Tag })},
		flag{peers: hydra, names: "-outfile-pattern -outfile", args: "PATTERN",
			help: "send stdout to files so named",
			set:  pattern(func(p *parser) *string { return &p.spec.Output.StdoutPattern })},
		flag{peers: hydra, names: "-errfile-pattern -errfile", args: "PATTERN",
			help: "send stderr to files so named",
			set:  pattern(func(p *parser) *string { return &p.spec.Output.StderrPattern })},
		flag{peers: hydra, names: "-launcher -bootstrap", args: "NAME",
			help: "fork starts every host's ranks on this machine; ssh and slurm leave the choice between them to gorun; others are refused",
			set: func(p *parser, values []string) error {
				known := onlyValues("gorun starts nodes by ssh or srun: --rsh names another command", "ssh", "slurm", "fork")
				return cmp.Or(known(p, values), assign(p, &p.launcher, values[0]))
			}},
		flag{peers: hydra, names: "-rmk", args: "NAME",
			help: "take the hosts from this scheduler alone: slurm, pbs, lsf, sge, ll, cobalt or flux; user takes them from none",
			set:  text(func(p *parser) *string { return &p.spec.Nodes.Scheduler })},
		flag{peers: hydra, names: "-gpus-per-proc", args: "N",
			help: "1 is --virtual-local-rank and auto changes nothing; others are refused",
			set: func(p *parser, values []string) error {
				known := onlyValues("a rank sees one device or all: set the visibility variable in a wrapper", "1", "auto", "AUTO")
				return cmp.Or(known(p, values), assign(p, &p.spec.Layout.VirtualLocalRank, values[0] == "1"))
			}},
	)
}

func harmlessMPIFlags() []flag {
	const daemons = "it concerns the peer's own daemons"
	return []flag{
		ignored(openMPI, "--allow-run-as-root", "", "gorun runs as any user"),
		ignored(openMPI, "--noprefix --novm --use-regexp --fwd-mpirun-port --do-not-resolve --enable-instant-on-support", "", daemons),
		ignored(openMPI, "--leave-session-attached --debug-daemons-file --show-progress", "", daemons),
		ignored(openMPI, "--display-allocation --display-devel-allocation --display-diffable-map --display-topo --output-proctable", "",
			"--dry-run and gorun status show this"),
		ignored(openMPI, "--report-state-on-timeout --get-stack-traces", "", "--collective-timeout reports who waits for whom"),
		ignored(openMPI, "--disable-recovery --report-child-jobs-separately", "", "a failure ends the job, and jobs spawn no others"),
		ignored(openMPI, "--personality", "NAME", "the command's name chooses the style"),
		ignored(hydra, "-print-all-exitcodes", "", "a failure is summed up, and --report has every code"),
		ignored(hydra, "-disable-x -disable-hostname-propagation -profile", "", daemons),
		ignored(hydra, "-demux -topolib -localhost", "NAME", daemons),
	}
}

func refusedMPIFlags() []flag {
	return []flag{
		refused(openMPI, "--rankfile -rf --cartofile -cf", "FILE", "place ranks with -H, --map-by and --bind-to"),
		refused(hydra, "-rankmap -order-nodes", "VALUE", "order the hosts in -H, and deal ranks with --map-by"),
		refused(openMPI|hydra, "--nolocal -skip-launch-node", "", "name the hosts with -H or --hostfile"),
		refused(openMPI, "--max-vm-size --add-host --add-hostfile", "VALUE", "name the hosts with -H or --hostfile"),
		refused(openMPI|hydra, "--continuous --enable-recovery -disable-auto-cleanup", "", "a failure ends all ranks; --max-restarts starts them again"),
		refused(openMPI, "--with-ft", "MODE", "a failure ends all ranks; --max-restarts starts them again"),
		refused(openMPI, "--tune -am --amca", "FILE", "give its settings with --mca and -x"),
		refused(openMPI, "--runtime-options --stream-buffering --initial-errhandler --forward-signals", "VALUE", "set the library's options with --mca or -x"),
		refused(openMPI, "--preload-binary -s --set-cwd-to-session-dir", "", "gorun copies only itself; use a shared folder, or gorun bcast"),
		refused(openMPI, "--preload-files", "FILES", "gorun copies only itself; use a shared folder, or gorun bcast"),
		refused(openMPI, "--debug --tv --stop-on-exec --stop-in-init --stop-in-app", "", "run the debugger as the program: gorun -np 1 gdb ./a : -np 3 ./a"),
		refused(openMPI, "--debugger --xterm", "VALUE", "run the debugger as the program: gorun -np 1 gdb ./a : -np 3 ./a"),
		refused(openMPI, "--launch-agent --exec-agent", "COMMAND", "put a wrapper before the program, or name another ssh with --rsh"),
		refused(openMPI, "--index-argv-by-rank", "", "the rank is in GORUN_RANK"),
		refused(openMPI, "--xml", "", "use --tag-output, --log-dir or --report"),
		refused(openMPI, "--xml-file --report-events", "VALUE", "use --tag-output, --log-dir or --report"),
		refused(openMPI, "--report-pid --report-uri", "WHERE", "gorun ps lists the jobs"),
		refused(openMPI, "--dvm", "", "each job has its own agents, and jobs do not connect"),
		refused(openMPI|hydra, "--hnp --ompi-server -nameserver -usize", "VALUE", "each job has its own agents, and jobs neither connect nor spawn"),
		refused(hydra, "-membind", "POLICY", "put numactl before the program"),
		refused(hydra, "-enable-x", "", "use --rsh 'ssh -X'"),
		refused(hydra, "-hybrid-hosts", "", "use a folder that all hosts have, with --wdir"),
		refused(openMPI|hydra, "--memory-alloc-kinds", "KINDS", "pass mpi_memory_alloc_kinds to MPI_Session_init"),
	}
}

// pattern rewrites one of Hydra's patterns as a template of [job.Output].
func pattern(field func(p *parser) *string) setter {
	return one(func(p *parser, value string) error {
		template := strings.NewReplacer("$", "$$", "%%", "%", "%r", "${rank}", "%h", "${hostname}", "%p", "${node_rank}", "%g", "0").Replace(value)
		if strings.Contains(strings.ReplaceAll(value, "%%", ""), "%t") {
			return errors.New("%t is not supported: use --timestamp-output")
		}
		return cmp.Or(checkText(value), assign(p, field(p), template))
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
			return fmt.Errorf("%q is not supported: use tag, timestamp, merge-stderr-to-stdout or dir=DIR", name)
		}
	}
	return nil
}
