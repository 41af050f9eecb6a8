package cmdline

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// ownFlags are those that --help shows, other than torchrun's. Many are the peers' too.
func (p *parser) ownFlags() []flag {
	return []flag{
		{topic: topicRanks, names: "-np -n -c", args: "N", peers: openMPI | hydra,
			help: "number of ranks (default: one a host slot, else one a device, else one)",
			set:  one(func(n string) error { return assignNumber(p, &p.current.Ranks, n, 1, job.MaxRanks) })},
		{topic: topicRanks, names: "-N -npernode -ppn", args: "N", peers: openMPI | hydra,
			help: "ranks on each node",
			set:  one(func(value string) error { return p.setPerUnit(value, "") })},
		{topic: topicRanks, names: "--map-by", args: "POLICY", peers: openMPI | hydra,
			suggestions: []string{"socket", "numa", "l3cache", "core", "hwthread", "slot", "node", "seq"},
			help: "deal ranks by slot, node, socket, numa, l3cache, core or hwthread, " +
				"ppr:N:UNIT for N on each, or seq for one an entry of the host list; add :PE=N for N cores a rank",
			set: one(p.mapBy)},
		{topic: topicRanks, names: "--dry-run -do-not-launch", peers: openMPI, set: p.turnOn(&p.spec.DryRun),
			help: "print the style, placement, binding, backend and environment, and start no rank"},

		{topic: topicProgram, names: "-x", args: "NAME[=VALUE]", peers: openMPI, perProgram: true,
			dialect: job.DialectOpenMPI,
			help:    "set a variable for the ranks, which inherit all others too",
			set:     one(func(value string) error { return p.export(p.scope(), value) })},
		{topic: topicProgram, names: "--wdir -wd", args: "DIR", peers: openMPI | hydra, perProgram: true,
			help: "the ranks' working directory",
			set:  one(func(path string) error { return p.setPath(&p.scope().Dir, path) })},
		{topic: topicProgram, names: "--preload-binary -s", peers: openMPI,
			help: "copy the program to each node, and run the copy",
			set:  p.turnOn(&p.spec.Preload.Binary)},
		{topic: topicProgram, names: "--preload-files", args: "PATH,...", peers: openMPI, perProgram: true,
			help: "copy files and folders to each node, and start the ranks beside the copies",
			set:  one(p.addPreloadFiles)},
		{topic: topicProgram, names: "--app -configfile", args: "FILE", peers: openMPI | hydra, set: one(p.setAppFile),
			help: "read the job's programs, with their flags, one a line"},

		{topic: topicHosts, names: "-H --host -hosts -hostlist", args: "HOST[:SLOTS],...", peers: openMPI | hydra,
			perProgram: true,
			help:       "hosts to run on",
			set: one(func(value string) error {
				p.scope().hosts = append(p.scope().hosts, value)
				return checkText(value)
			})},
		{topic: topicHosts, names: "--hostfile -machinefile -f", args: "FILE", peers: openMPI | hydra,
			help: "file of hosts, in Open MPI's, Hydra's, DeepSpeed's or PBS's form",
			set:  one(p.setHostFile), perProgram: true},
		{topic: topicHosts, names: "--rsh -launcher-exec -bootstrap-exec", args: "COMMAND", peers: hydra,
			help: "the command, with its options, that reaches other hosts (default ssh)",
			set:  text(p, &p.spec.Nodes.Rsh)},
		{topic: topicHosts, names: "--srun-args", args: "WORDS", takesFlags: true,
			help: "further arguments for srun, such as a container image",
			set: one(func(value string) error {
				words, err := shellquote.Split(value)
				p.spec.Nodes.SrunArgs = append(p.spec.Nodes.SrunArgs, words...)
				return err
			})},
		{topic: topicHosts, names: "--interface -iface", args: "NAME|CIDR,...", peers: hydra,
			help: "the network between the nodes (default: chosen automatically)",
			set:  text(p, &p.spec.Nodes.Interface)},
		{topic: topicHosts, names: "--fanout", args: "N", set: p.number(1, job.MaxRanks, &p.spec.Nodes.Fanout),
			help: "with more hosts than this, they start and serve each other in a tree (default 64)"},

		{topic: topicBinding, names: "--bind-to -binding", args: "UNIT", peers: openMPI | hydra,
			suggestions: []string{"socket", "numa", "l3cache", "core", "hwthread", "exclusive", "none"},
			help: "confine each rank, near its device, to a socket, numa, l3cache, core or hwthread, " +
				"to an exclusive share of the cores, or to its entry of user:0+1,2+3 or cpu-list:ordered " +
				"(default none)",
			set: one(p.bindTo), perProgram: true},
		{topic: topicBinding, names: "--cpu-set -cpu-list", args: "LIST", peers: openMPI,
			help: "use only these of the inherited CPUs, such as 0-3,8, as Linux numbers them (mpirun style: " +
				"cores, as Open MPI numbers them)",
			set: one(p.setCPUSet), perProgram: true},
		{topic: topicBinding, names: "--report-bindings -display-map -display-devel-map", peers: openMPI,
			help: "print each rank's host and CPUs before it starts",
			set:  p.turnOn(&p.spec.Layout.ReportBindings)},
		{topic: topicBinding, names: "--share-devices", set: p.turnOn(&p.spec.Collectives.ShareDevices),
			help: "let several ranks use one device"},

		{topic: topicCollectives, names: "--backend", args: "NAME", set: text(p, &p.spec.Collectives.Backend),
			help: "auto (the default), shm, or a name from gorun plugin list"},
		{topic: topicCollectives, names: "--backend-opt", args: "KEY=VALUE",
			help: "an option of the backend; may be repeated",
			set:  one(func(value string) error { return p.putPair(&p.spec.Collectives.Options, value) })},
		{topic: topicCollectives, names: "--placement", args: "auto|plugin|rank",
			help: "the process in which the backend runs",
			set:  text(p, &p.spec.Collectives.Placement).among("auto", "plugin", "rank")},
		{topic: topicCollectives, names: "--stream-policy", args: "auto|default|dedicated|multi",
			help: "where operations that name no stream go",
			set:  text(p, &p.spec.Collectives.StreamPolicy).among("auto", "default", "dedicated", "multi")},
		{topic: topicCollectives, names: "--streams", args: "N",
			help: fmt.Sprintf("how many streams the multi policy uses (default %d)", env.DefaultStreams),
			set:  p.number(1, env.MaxStreams, &p.spec.Collectives.Streams)},
		{topic: topicCollectives, names: "--mpi", args: "auto|pmi|pmix|none",
			suggestions: []string{"auto", "pmi", "pmix", "none"},
			help:        "how MPI programs find each other: pmi for MPICH, pmix for Open MPI",
			set:         one(p.setMPI)},
		{topic: topicCollectives, names: "--plugin-wrapper", args: "COMMAND",
			help: "run each plugin under this command, such as a profiler",
			set:  one(func(command string) error { return p.setVariable(p.common, loader.VarWrapper, command) })},

		{topic: topicFailure, names: "--timeout", args: "DURATION", peers: openMPI,
			help: "end the job after this long, with code 124",
			set:  p.duration(&p.spec.Failure.Timeout)},
		{topic: topicFailure, names: "--collective-timeout", args: "DURATION",
			help: "end the job if one operation takes this long, and say who waited for whom",
			set:  p.duration(&p.spec.Failure.CollectiveTimeout)},
		{topic: topicFailure, names: "--inspect", args: "on|off",
			help: "watch the program's own NCCL and Gloo operations, and read its stacks (default on)",
			set:  text(p, &p.spec.Failure.Inspect).among("on", "off")},
		{topic: topicFailure, names: "--get-stack-traces", peers: openMPI,
			help: "show every frame of the ranks' stacks when the job hangs",
			set:  p.turnOn(&p.spec.Failure.FullStacks)},
		{topic: topicFailure, names: "--node-timeout", args: "DURATION",
			help: "take a node for lost after this much silence (default 2m)",
			set:  p.duration(&p.spec.Failure.NodeTimeout)},
		{topic: topicFailure, names: "--grace", args: "DURATION", set: p.duration(&p.spec.Failure.Grace),
			help: "time between SIGTERM and SIGKILL (default 30s)"},
		{topic: topicFailure, names: "--keep-going -disable-auto-cleanup", peers: hydra,
			help: "let the other ranks finish after one has failed", set: p.turnOn(&p.spec.Failure.KeepGoing)},
		{topic: topicFailure, names: "--max-restarts", args: "N", peers: torchrun | openMPI,
			help: "start all ranks again after a failure, at most this often",
			set:  p.number(0, 1<<31-1, &p.spec.Failure.MaxRestarts)},
		{topic: topicFailure, names: "--no-restart-on", args: "CODES", set: one(p.setNoRestartOn),
			help: "do not restart after one of these exit codes, such as 2,64-78"},
		{topic: topicFailure, names: "--warm-restart", set: p.turnOn(&p.spec.Failure.WarmRestart),
			help: "keep a Python beside each rank that has run the script's leading imports, for the next attempt"},
		{topic: topicFailure, names: "--backoff", args: "DURATION", set: p.duration(&p.spec.Failure.Backoff),
			help: "the longest wait before a restart, when failures come in quick succession (default 1m)"},
		{topic: topicFailure, names: "--health-check", args: "COMMAND", set: text(p, &p.spec.Failure.HealthCheck),
			help: "a shell command that each node must pass before every attempt"},
		{topic: topicFailure, names: "--health-timeout", args: "DURATION",
			help: "how long that command may take (default 1m)",
			set:  p.duration(&p.spec.Failure.HealthTimeout)},
		{topic: topicFailure, names: "--spares", args: "N", set: p.number(0, job.MaxRanks, &p.spec.Nodes.Spares),
			help: "keep the last N hosts back, to replace those that are lost or fail the check"},

		{topic: topicOutput, names: "--tag-output -l -prepend-rank", peers: openMPI | hydra,
			help: "put the rank before each line: [3] text",
			set:  constant(p, rankTag, &p.spec.Output.Tag)},
		{topic: topicOutput, names: "--fold-output", set: none(p.foldOutput),
			help: "print a line that several ranks wrote once: [0-7] text"},
		{topic: topicOutput, names: "--timestamp-output", peers: openMPI, set: p.turnOn(&p.spec.Output.Timestamp),
			help: "put the time before each line"},
		{topic: topicOutput, names: "--merge-stderr-to-stdout", peers: openMPI,
			help: "send the ranks' stderr where their stdout goes",
			set:  p.turnOn(&p.spec.Output.MergeStderr)},
		{topic: topicOutput, names: "--log-dir", args: "DIR", peers: torchrun,
			help: "also keep each rank's output in files there (torchrun style: " +
				"only what --tee and --redirects select)",
			set: orEmpty(text(p, &p.spec.Output.LogDir))},
		{topic: topicOutput, names: "--stdin", args: "RANK|none|attach", peers: openMPI, set: one(p.setStdin),
			help: "the rank that reads gorun's input (default 0; torchrun style: all local ranks); " +
				"with attach, each rank reads what gorun attach sends it"},
		{topic: topicOutput, names: "--report", args: "FILE", set: text(p, &p.spec.Output.Report),
			help: "write each rank's outcome, time and peak memory as JSON"},
		{topic: topicOutput, names: "--trace", args: "FILE", set: text(p, &p.spec.Output.Trace),
			help: "write a timeline of the collectives, for Perfetto"},

		{topic: topicOther, names: "--verbose -v -d -debug-devel -debug-daemons", peers: openMPI | hydra,
			help: "log what the launcher does",
			set:  p.turnOn(&p.spec.Output.Verbose)},
		{topic: topicOther, names: "--quiet -q", peers: openMPI, set: p.turnOn(&p.spec.Output.Quiet),
			help: "leave out the launcher's warnings"},
		{topic: topicOther, names: "--print-completion", args: strings.Join(shells, "|"), peers: torchrun, noPET: true,
			help: "print a completion script for the shell",
			set:  one(func(shell string) error { return CompletionRequest{Shell: shell} }).among(shells...)},
		{topic: topicOther, names: "--version -V -info", peers: openMPI | hydra,
			help: "print the version",
			set:  none(func() error { return ErrVersion })},
		{topic: topicOther, names: "--help -h", peers: torchrun | openMPI | hydra, noPET: true,
			help: "print this help",
			set:  none(func() error { return ErrHelp })},
	}
}

const rankTag = "[${rank}] "

// foldOutput also rules out the flags that would make the ranks' lines differ.
func (p *parser) foldOutput() error {
	output := &p.spec.Output
	return cmp.Or(assign(p, &output.Fold, true), assign(p, &output.Tag, rankTag), assign(p, &output.Timestamp, false))
}

func (p *parser) addPreloadFiles(list string) error {
	paths := strings.Split(list, ",")
	if slices.Contains(paths, "") {
		return errors.New("a name is empty: write them with one comma between each two")
	}
	p.spec.Preload.Files = append(p.spec.Preload.Files, paths...)
	return nil
}

func (p *parser) setNoRestartOn(value string) error {
	codes, err := textio.ParseCPUList(strings.ReplaceAll(value, ", ", ","))
	if err != nil || codes[0] < 1 || codes[len(codes)-1] > 255 {
		return errors.New("want exit codes from 1 to 255, such as 2,64-78")
	}
	return assign(p, &p.spec.Failure.NoRestartOn, codes)
}

func (p *parser) setStdin(value string) error {
	switch value {
	case "none":
		return assign(p, &p.spec.Output.Stdin, job.StdinNone)
	case "attach":
		return assign(p, &p.spec.Output.Stdin, job.StdinAttach)
	case "all":
		return errors.New("only one rank reads the input: pass it on with gorun bcast")
	}
	return assignNumber(p, &p.spec.Output.Stdin, value, 0, job.MaxRanks-1)
}

func (p *parser) putPair(pairs *map[string]string, pair string) error {
	name, value, err := parsePair(pair)
	if err != nil {
		return err
	}
	if *pairs == nil {
		*pairs = map[string]string{}
	}
	takesEffect, err := p.decide(entry{pairs, name}, value)
	if takesEffect {
		(*pairs)[name] = value
	}
	return err
}
