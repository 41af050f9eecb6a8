package cmdline

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/job"
)

const maxPort = 65535

// torchrunFlags are those of torchrun and torch.distributed.launch.
func (p *parser) torchrunFlags() []flag {
	flags := []flag{
		{topic: topicRanks, names: "--nproc-per-node", args: "N|gpu|cpu|auto", placesRanks: true,
			suggestions: []string{"auto", "cpu", "gpu"},
			help:        "ranks on each node: a number, or one a device, one a CPU, or whichever the node has",
			set:         one(p.setProcessesPerNode)},

		{topic: topicProgram, names: "--module -m", set: p.turnOn(&p.module),
			help: "run PROGRAM as python -m does"},
		{topic: topicProgram, names: "--no-python", set: p.turnOn(&p.noPython),
			help: "execute PROGRAM itself, even if its name ends in .py"},
		{names: "--run-path", set: p.turnOn(&p.runPath),
			help: "run PROGRAM as a Python script, whatever its name"},
		{names: "--role", args: "NAME", set: text(p, &p.spec.Torch.Role),
			help: "set ROLE_NAME"},

		{topic: topicRendezvous, names: "--nnodes", args: "N|MIN:MAX", placesRanks: true, set: one(p.setNodeCount),
			help: "how many nodes run this command; a range makes the job elastic"},
		{topic: topicRendezvous, names: "--node-rank", args: "N", placesRanks: true,
			help: "this node's number, from 0",
			set:  p.number(0, job.MaxRanks-1, &p.spec.Rendezvous.NodeRank)},
		{topic: topicRendezvous, names: "--master-addr", args: "HOST", set: text(p, &p.spec.Rendezvous.MasterAddr),
			help: "the address of node 0"},
		{topic: topicRendezvous, names: "--master-port", args: "PORT",
			help: "the port on which the nodes meet; without --nnodes, the MASTER_PORT in place of a free one",
			set:  p.number(0, maxPort, &p.spec.Rendezvous.MasterPort)},
		{topic: topicRendezvous, names: "--rdzv-backend", args: "NAME", placesRanks: true,
			suggestions: []string{"static", "c10d", "etcd", "etcd-v2"},
			help:        "static (the default), or c10d to number the nodes as they come",
			set:         one(p.setRendezvousBackend)},
		{topic: topicRendezvous, names: "--rdzv-endpoint", args: "HOST[:PORT]", placesRanks: true,
			help: "where the nodes meet",
			set:  orEmpty(one(p.setEndpoint))},
		{topic: topicRendezvous, names: "--rdzv-id", args: "ID", placesRanks: true,
			help: "the job's name, the same on all its nodes",
			set:  orEmpty(text(p, &p.spec.Rendezvous.ID))},
		{topic: topicRendezvous, names: "--rdzv-conf", args: "KEY=VALUE,...", placesRanks: true,
			help: "settings of the rendezvous, such as join_timeout",
			set:  orEmpty(one(p.setRendezvousConf))},
		{topic: topicRendezvous, names: "--local-addr", args: "HOST",
			help: "the address at which the others reach this node",
			set:  orEmpty(text(p, &p.spec.Rendezvous.LocalAddr))},
		{topic: topicRendezvous, names: "--standalone", placesRanks: true, set: p.turnOn(&p.spec.Rendezvous.Standalone),
			help: "this node alone, whatever the other rendezvous flags say"},

		{names: "--numa-binding", args: "node|socket|exclusive|core-complex", noPET: true,
			help: "as --bind-to numa, socket, exclusive or l3cache",
			set: one(func(mode string) error {
				return p.bindTo(strings.NewReplacer("node", "numa", "core-complex", "l3cache").Replace(mode))
			}).among("node", "socket", "exclusive", "core-complex")},
		{topic: topicBinding, names: "--virtual-local-rank", set: p.turnOn(&p.spec.Layout.VirtualLocalRank),
			help: "show each rank its own device alone, and set LOCAL_RANK to 0"},

		{names: "--shutdown-timeout", args: "SECONDS", set: p.duration(&p.spec.Failure.Grace),
			help: "as --grace"},
		{names: "--signals-to-handle", args: "SIGNAL,...", set: one(p.setStopSignals),
			help: "further signals that are passed on and end the job"},

		{topic: topicOutput, names: "--redirects -r", args: "STREAMS",
			help: "send streams to log files alone: 1 stdout, 2 stderr, 3 both; by local rank, 0:1,1:3",
			set:  one(func(value string) error { return p.selectStreams(value, &p.spec.Output.Redirects) })},
		{topic: topicOutput, names: "--tee -t", args: "STREAMS",
			help: "send streams to log files and, tagged, to the console",
			set:  one(func(value string) error { return p.selectStreams(value, &p.spec.Output.Tee) })},
		{topic: topicOutput, names: "--local-ranks-filter", args: "N,...", set: orEmpty(one(p.setLocalRanks)),
			help: "the local ranks whose output reaches the console"},
		{names: "--log-line-prefix-template", args: "TEMPLATE",
			help: "the tag for --tee, with ${role_name}, ${local_rank}, ${rank} and ${hostname}",
			set: orEmpty(one(func(value string) error {
				return cmp.Or(checkText(value), assign(p, &p.spec.Output.TeeTag, braced(value)))
			}))},
		{names: "--duplicate-stdout-filters", args: "TEXT,...", set: p.filters(&p.spec.Output.StdoutFilters),
			help: "copy lines that contain one of the texts to filtered_stdout.log"},
		{names: "--duplicate-stderr-filters", args: "TEXT,...", set: p.filters(&p.spec.Output.StderrFilters),
			help: "copy lines that contain one of the texts to filtered_stderr.log"},

		{names: "--logs-specs", args: "NAME", noPET: true,
			help: "default is taken; any other names a Python plug-in, and is refused",
			set:  one(onlyValues("gorun loads no Python plug-in: use --log-dir, --tee and --redirects", "default"))},
		{names: "--event-log-handler", args: "NAME",
			help: "null and console are taken, and log nothing; any other names a Python plug-in, and is refused",
			set: one(onlyValues("gorun loads no Python plug-in: --report writes the outcome as JSON", "null",
				"console"))},
		ignored(torchrun, 1, "--monitor-interval", "SECONDS", "gorun learns of an exit at once"),
		{names: "--start-method", args: "spawn|fork|forkserver", help: "it has no effect on scripts",
			set: setter{arity: 1}.among("spawn", "fork", "forkserver")},
		{names: "--use-env", noPET: true, help: "take back an earlier --local-rank-arg",
			set: none(func() error { p.spec.Torch.LocalRankArg = false; return nil })},
	}
	for i := range flags {
		flags[i].peers = torchrun
	}
	return append(flags, flag{topic: topicProgram, names: "--local-rank-arg",
		help: "pass --local-rank=N to the program, as torch.distributed.launch does",
		set:  p.turnOn(&p.spec.Torch.LocalRankArg)})
}

// onlyValues takes the values that mean what gorun does anyway.
func onlyValues(remedy string, harmless ...string) func(value string) error {
	return func(value string) error {
		if slices.Contains(harmless, value) {
			return nil
		}
		return errors.New("not supported: " + remedy)
	}
}

func (p *parser) setProcessesPerNode(value string) error {
	switch value {
	case "auto":
		return p.setPerUnit("1", job.UnitAuto)
	case "cpu":
		return p.setPerUnit("1", job.UnitThread)
	case "gpu", "xpu", "npu":
		return p.setPerUnit("1", job.UnitDevice)
	}
	if _, err := parseNumber(value, 1, job.MaxRanksPerNode); err != nil {
		return fmt.Errorf("%w; gpu, cpu and auto work too", err)
	}
	return p.setPerUnit(value, "")
}

func (p *parser) setNodeCount(value string) error {
	from, to, isRange := strings.Cut(value, ":")
	if !isRange {
		to = from
	}
	least, badLeast := parseNumber(from, 1, job.MaxRanks)
	most, badMost := parseNumber(to, least, job.MaxRanks)
	if badLeast != nil || badMost != nil {
		return fmt.Errorf("want a number of nodes from 1 to %d, or MIN:MAX", job.MaxRanks)
	}
	return cmp.Or(assign(p, &p.spec.Rendezvous.MinNodes, least), assign(p, &p.spec.Rendezvous.MaxNodes, most))
}

func (p *parser) setRendezvousBackend(name string) error {
	switch name {
	case "static", "c10d", "etcd":
	case "etcd-v2":
		name = "etcd"
	default:
		return errors.New("want static, c10d or etcd")
	}
	return assign(p, &p.spec.Rendezvous.Backend, name)
}

func (p *parser) setEndpoint(value string) error {
	value = strings.TrimSpace(value)
	if host, port, err := net.SplitHostPort(value); err == nil && !strings.ContainsAny(value, "/,@") { // else etcd's
		if _, err := parseNumber(port, 0, maxPort); err != nil || host == "" {
			return fmt.Errorf("want HOST, or HOST:PORT with a port up to %d", maxPort)
		}
	}
	return cmp.Or(checkText(value), assign(p, &p.spec.Rendezvous.Endpoint, value))
}

func (p *parser) setRendezvousConf(value string) error {
	if earlier := p.decisions[&p.spec.Rendezvous.Conf]; earlier.precedence < p.source.precedence {
		p.spec.Rendezvous.Conf = nil // the flag replaces all of PET_RDZV_CONF
		p.decisions[&p.spec.Rendezvous.Conf] = decision{source: p.source}
	}
	for pair := range strings.FieldsFuncSeq(value, func(c rune) bool { return c == ',' || c == ';' }) {
		if err := p.putPair(&p.spec.Rendezvous.Conf, strings.TrimSpace(pair)); err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) setStopSignals(list string) error {
	var signals []int
	for name := range strings.SplitSeq(list, ",") {
		signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(name)), "SIG"))
		switch signal {
		case 0:
			return fmt.Errorf("%q is no signal: want names such as SIGTERM,SIGUSR1", name)
		case unix.SIGKILL, unix.SIGSTOP, unix.SIGCHLD, unix.SIGURG:
			return fmt.Errorf("%s cannot be handled", name)
		}
		signals = append(signals, int(signal))
	}
	return assign(p, &p.spec.Failure.StopSignals, signals)
}

func (p *parser) setLocalRanks(list string) error {
	var ranks []int
	for item := range strings.SplitSeq(list, ",") {
		rank, err := parseNumber(item, 0, job.MaxRanksPerNode-1)
		if err != nil {
			return errors.New("want local ranks, such as 0,1")
		}
		ranks = append(ranks, rank)
	}
	return assign(p, &p.spec.Output.LocalRanks, ranks)
}

func (p *parser) selectStreams(value string, field *job.Selection) error {
	const both = int(job.Stdout | job.Stderr)
	if all, err := parseNumber(value, 0, both); err == nil {
		return assign(p, field, job.Selection{All: job.Streams(all)})
	}
	s := job.Selection{ByLocal: map[int]job.Streams{}}
	for item := range strings.SplitSeq(value, ",") {
		left, right, _ := strings.Cut(item, ":")
		rank, badRank := parseNumber(left, 0, job.MaxRanksPerNode-1)
		streams, badStreams := parseNumber(right, 0, both)
		if badRank != nil || badStreams != nil {
			return errors.New("want 0 (none), 1 (stdout), 2 (stderr) or 3 (both), or those by local rank, " +
				"such as 0:1,1:3")
		}
		s.ByLocal[rank] = job.Streams(streams)
	}
	return assign(p, field, s)
}

// filters splits at commas, of which two stand for one.
func (p *parser) filters(field *[]string) setter {
	return orEmpty(one(func(value string) error {
		var texts []string
		for item := range strings.FieldsFuncSeq(strings.ReplaceAll(value, ",,", "\x00"), func(c rune) bool {
			return c == ','
		}) {
			texts = append(texts, strings.ReplaceAll(item, "\x00", ","))
		}
		return cmp.Or(checkText(value), assign(p, field, texts))
	}))
}

// braced rewrites the $name of a Python template as ${name}.
func braced(template string) string {
	return os.Expand(template, func(name string) string {
		if name == "$" {
			return "$$"
		}
		return "${" + name + "}"
	})
}
