package cmdline

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// srunFlags are srun's common flags, other than those that gorun has anyway.
func (p *parser) srunFlags() []flag {
	const allocation = "gorun allocates nothing: give it to salloc or sbatch"
	nodes, layout := &p.spec.Nodes, &p.spec.Layout
	flags := []flag{
		p.as("--ntasks", "N", "-np", "%s"),
		p.as("--ntasks-per-node --tasks-per-node", "N", "-N", "%s"),
		p.as("--ntasks-per-socket", "N", "--map-by", "ppr:%s:socket"),
		p.as("--chdir -D", "DIR", "--wdir", "%s"),
		p.as("--gpus-per-task", "N", "-gpus-per-proc", "%s"),
		{names: "--nodes", args: "N", set: p.number(1, hostfile.MaxHosts, &nodes.Count),
			help: "use N of the job's hosts, and share the ranks evenly between them"},
		{names: "--nodelist -w", args: "HOSTS|FILE", set: one(p.setNodeList),
			help: "the hosts, as for -H, or a host file if the value has a slash"},
		{names: "--exclude", args: "HOSTS", help: "run no rank on these hosts",
			set: one(func(list string) error {
				names, err := hostfile.Expand(list)
				return cmp.Or(err, assign(p, &nodes.Exclude, names))
			})},
		{names: "--distribution", args: "block|cyclic|arbitrary", help: "as --map-by slot, node or seq",
			set: one(func(name string) error {
				return p.mapBy(strings.NewReplacer("block", "slot", "cyclic", "node", "arbitrary", "seq").Replace(name))
			}).among("block", "cyclic", "arbitrary")},
		{names: "--cpus-per-task", args: "N", set: p.number(1, textio.MaxCPUs, &p.cpusPerTask),
			help: "set SLURM_CPUS_PER_TASK, and bind each rank to N hardware threads unless --cpu-bind says otherwise"},
		{names: "--cpu-bind", args: "[verbose,]TYPE", set: one(p.setCPUBind),
			help: "none, threads, cores, sockets and ldoms act as --bind-to does; " +
				"map_cpu:LIST and mask_cpu:LIST give a node's ranks their CPUs in turn"},
		{names: "--label", set: constant(p, "${rank}: ", &p.spec.Output.Tag),
			help: "put the rank before each line: 3: text"},
		{names: "--export", args: "ALL|NONE|NAME[=VALUE],...", set: one(p.setExport),
			help: "set variables for the ranks; without ALL, they inherit only PATH and those of Slurm and the node"},
		{names: "--time", args: "TIME", set: one(p.setTime),
			help: "the job's --timeout, in minutes or as [DAYS-]HH:MM:SS"},
		{names: "--kill-on-bad-exit -K -K1", set: none(func() error { return nil }),
			help: "a failed rank ends the job, which is the default; =0 means --keep-going"},
		{names: "-K0", help: "as --kill-on-bad-exit=0",
			set: none(func() error { return p.applyText(p.flagNamed("-K"), []string{"0"}) })},
		{names: "-Q", set: p.turnOn(&p.spec.Output.Quiet), help: "as --quiet"},
		{names: "--overcommit -O", set: constant(p, false, &layout.NoOversubscribe), help: "as --oversubscribe"},
		ignored(srun, 0, "--unbuffered -u", "", "gorun passes output on as it comes; stdbuf -oL unbuffers a program"),
		ignored(srun, 0, "--exact --exclusive --overlap --whole", "",
			"goruns in one allocation take its free slots, and never wait for one"),
		ignored(srun, 1, "--job-name -J", "NAME", "gorun ps shows each job's command"),
		refused(srun, "-o --error -e", "use -outfile-pattern and -errfile-pattern, with %r for the rank, or --log-dir"),
		refused(srun, "--input -i", "use --stdin, and give the file to gorun's own input"),
		refused(srun, "--multi-prog", "use --app, or a colon between the programs"),
		refused(srun, "--pty", "leave it out: on a terminal, each rank writes to one of its own"),
		refused(srun, "--wait -W", "use --keep-going, with --timeout for a limit"),
		refused(srun, "--mem-bind", "use --membind"),
		refused(srun, "--hint --threads-per-core --ntasks-per-core", "use --map-by and --bind-to"),
		refused(srun, "--gpu-bind", "each rank sees all of its node's devices, or one with --virtual-local-rank"),
		refused(srun, "--gres --gpus -G --gpus-per-node --mem --mem-per-cpu --mem-per-gpu --cpus-per-gpu", allocation),
		refused(srun, "--partition -p --account -A --qos --constraint -C --reservation", allocation),
		refused(srun, "--container --container-image --container-mounts --task-prolog --task-epilog",
			"pass it on with --srun-args"),
	}
	for i := range flags {
		flags[i].peers, flags[i].perProgram = srun, flags[i].name() == "--chdir" || flags[i].name() == "--nodelist"
	}
	return flags
}

// srunMeanings spells out the short flags that mean another thing to srun than to gorun.
var srunMeanings = map[string]string{
	"-N": "--nodes", "-c": "--cpus-per-task", "-t": "--time", "-m": "--distribution", "-x": "--exclude",
	"-r": "--nodelist",
}

// srunHint follows the error of a flag that may have been meant as srun's.
func srunHint(name string) string {
	if name != "-c" && name != "-t" && name != "-N" {
		return ""
	}
	return fmt.Sprintf(" (for srun's %s, write %s)", name, srunMeanings[name])
}

// noteSrun refuses a short flag of two meanings on a line that has a flag of srun's alone.
func (p *parser) noteSrun(f *flag, name string, values []string) error {
	if f.peers == srun {
		p.srunSign = cmp.Or(p.srunSign, name)
	}
	if name == "-x" && len(values) > 0 { // only what is no variable could be a host
		if _, set := p.spec.Environ.LookupEnv(values[0]); set || strings.ContainsAny(values[0], "=*") {
			name = ""
		}
	}
	if srunMeanings[name] != "" && p.ambiguous == "" {
		p.ambiguous = name
	}
	if p.srunSign == "" || p.ambiguous == "" {
		return nil
	}
	own := map[string]string{"-N": "--ntasks-per-node", "-x": "-x NAME=VALUE"}[p.ambiguous]
	return job.Usagef("%s is srun's, to which %s means another thing than to gorun: write %s for srun's meaning, "+
		"or %s for gorun's", p.srunSign, p.ambiguous, srunMeanings[p.ambiguous],
		cmp.Or(own, p.flagNamed(p.ambiguous).name()))
}

// setMPI also takes the names of srun's plugins.
func (p *parser) setMPI(name string) error {
	mpi := job.MPI(name)
	switch {
	case name == "pmi2":
		mpi = job.MPIPMI
	case strings.HasPrefix(name, "pmix_v"):
		mpi = job.MPIPMIx
	case !slices.Contains([]job.MPI{job.MPIAuto, job.MPIPMI, job.MPIPMIx, job.MPINone}, mpi):
		return errors.New("want one of auto, pmi, pmix, none")
	}
	return assign(p, &p.spec.Collectives.MPI, mpi)
}

func (p *parser) setNodeList(value string) error {
	f := p.flagNamed("-H")
	if strings.Contains(value, "/") {
		f = p.flagNamed("--hostfile")
	}
	p.typed[f] = true
	return p.apply(f, []string{value})
}

func (p *parser) setCPUBind(value string) error {
	kind, list, _ := strings.Cut(strings.ToLower(value), ":")
	units := map[string]string{
		"none": "none", "no": "none", "threads": "hwthread", "cores": "core", "sockets": "socket", "ldoms": "numa",
	}
	var err error
	for word := range strings.SplitSeq(kind, ",") {
		switch unit := cmp.Or(units[word], units[word+"s"]); {
		case word == "quiet" || word == "q":
		case word == "verbose" || word == "v":
			p.spec.Layout.ReportBindings = true
		case word == "map_cpu":
			err = cmp.Or(err, p.bindToMap(list, textio.ParseCPUList))
		case word == "mask_cpu":
			err = cmp.Or(err, p.bindToMap(list, parseMask))
		case unit != "" && list == "":
			err = cmp.Or(err, p.bindTo(unit))
		default:
			return errors.New("want none, threads, cores, sockets, ldoms, map_cpu:LIST or mask_cpu:LIST")
		}
	}
	return err
}

// bindToMap reads srun's list, in which ENTRY*N stands for N such entries.
func (p *parser) bindToMap(list string, parse func(entry string) ([]int, error)) error {
	var entries []string
	for item := range strings.SplitSeq(list, ",") {
		entry, times, repeated := strings.Cut(item, "*")
		count, err := parseNumber(times, 1, job.MaxRanksPerNode)
		if repeated && err != nil {
			return err
		}
		entries = append(entries, slices.Repeat([]string{entry}, max(count, 1))...)
		if len(entries) > job.MaxRanksPerNode {
			break
		}
	}
	return p.bindToList(job.UnitMap, entries, parse)
}

func parseMask(text string) (cpus []int, err error) {
	mask, valid := new(big.Int).SetString(strings.TrimPrefix(text, "0x"), 16)
	if !valid || mask.Sign() <= 0 || mask.BitLen() > textio.MaxCPUs {
		return nil, fmt.Errorf("want hexadecimal masks of CPUs below %d, such as mask_cpu:0x3,0xc", textio.MaxCPUs)
	}
	for cpu := range mask.BitLen() {
		if mask.Bit(cpu) == 1 {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

// exportItem matches an item of --export, whose value may hold commas between quotes.
var exportItem = textio.Pattern(`([^,=]+=)(?:'([^']*)'|"([^"]*)")(?:,|$)|[^,]+`)

func (p *parser) setExport(list string) error {
	all, err := false, checkText(list)
	for _, match := range exportItem().FindAllStringSubmatch(list, -1) {
		switch item := match[0]; {
		case match[1] != "":
			err = cmp.Or(err, p.export(p.common, match[1]+match[2]+match[3]))
		case strings.EqualFold(item, "ALL"):
			all = true
		case !strings.EqualFold(item, "NONE"):
			err = cmp.Or(err, p.export(p.common, item))
		}
	}
	return cmp.Or(err, assign(p, &p.common.Clean, !all))
}

// setTime reads Slurm's MM, MM:SS, HH:MM:SS, D-HH, D-HH:MM and D-HH:MM:SS.
func (p *parser) setTime(value string) error {
	units := []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second}
	fields := strings.Split(strings.Replace(value, "-", ":", 1), ":")
	if days, _, found := strings.Cut(value, "-"); !found || days != fields[0] {
		fields = strings.Split(value, ":")
		units = units[2-min(len(fields)/3, 1):]
	}
	var limit time.Duration
	for i, field := range fields {
		n, err := strconv.ParseUint(field, 10, 16)
		if err != nil || i >= len(units) {
			return errors.New("want minutes or [DAYS-]HH:MM:SS, or use --timeout")
		}
		limit += time.Duration(n) * units[i]
	}
	return assign(p, &p.spec.Failure.Timeout, limit)
}

// finishSrun settles the flags of srun that depend on others.
func (p *parser) finishSrun() error {
	layout := &p.spec.Layout
	if d, given := p.decisions[p.flagNamed("-K")]; given {
		p.source = d.source
		if err := assign(p, &p.spec.Failure.KeepGoing, d.value == false); err != nil {
			return job.Usagef("%s: %w", d.text, err)
		}
	}
	if p.cpusPerTask == 0 {
		return nil
	}
	p.source = p.decisions[&p.cpusPerTask].source
	err := p.setVariable(p.common, "SLURM_CPUS_PER_TASK", strconv.Itoa(p.cpusPerTask))
	if !p.isGiven(&layout.BindTo) || layout.BindTo == job.UnitCore || layout.BindTo == job.UnitThread {
		err = cmp.Or(err, assign(p, &layout.CPUsPerRank, p.cpusPerTask), assign(p, &layout.HardwareThreads, true))
	}
	if err != nil {
		return job.Usagef("%s: %w", p.source.text, err)
	}
	return nil
}
