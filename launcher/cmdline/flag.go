package cmdline

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/xrash/smetrics"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// peers is a set of the launchers that gorun stands in for.
type peers uint8

const (
	torchrun peers = 1 << iota
	openMPI
	hydra
)

// flag is one row of the table that parsing, help, completion and the docs share.
type flag struct {
	// names are separated by spaces, and written with their usual dashes. Any takes one dash or two.
	names string
	// args names the values that follow, separated by spaces. Choices are separated by |.
	args string
	// help says what the flag does, or why it is ignored or refused.
	help string
	// topic is the flag's heading in --help. Flags kept only for the peers' sake have none.
	topic string
	peers peers
	// set acts on the values. It is nil for a flag that is ignored or refused.
	set     setter
	refused bool
	// placesRanks selects the torchrun style.
	placesRanks bool
}

// setter gets one value for each of the flag's args.
type setter func(p *parser, values []string) error

// The headings of --help, in order.
const (
	topicRanks       = "Ranks"
	topicProgram     = "Program and environment"
	topicHosts       = "Hosts"
	topicRendezvous  = "One gorun a node"
	topicBinding     = "CPUs and devices"
	topicCollectives = "Collectives"
	topicFailure     = "Failure"
	topicOutput      = "Input and output"
	topicOther       = "Other"
)

var topics = []string{topicRanks, topicProgram, topicHosts, topicRendezvous, topicBinding, topicCollectives, topicFailure, topicOutput, topicOther}

func allFlags() []flag { return slices.Concat(ownFlags(), torchrunFlags(), mpiFlags()) }

func (f *flag) name() string {
	name, _, _ := strings.Cut(f.names, " ")
	return name
}

func (f *flag) arity() int { return len(strings.Fields(f.args)) }

// choices returns the values that the flag takes, if it takes one of a few.
func (f *flag) choices() []string {
	if !strings.Contains(f.args, "|") || strings.ToLower(f.args) != f.args {
		return nil
	}
	return strings.Split(f.args, "|")
}

func (f *flag) apply(p *parser, values []string) error {
	switch choices := f.choices(); {
	case f.refused:
		return errors.New("not supported: " + f.help)
	case choices != nil && !slices.Contains(choices, values[0]):
		return errors.New("want one of " + strings.Join(choices, ", "))
	case f.set == nil:
		return nil
	}
	p.placedAsTorchrun = p.placedAsTorchrun || f.placesRanks
	return f.set(p, values)
}

// key is a name without its dashes, and with hyphens for underscores.
func key(name string) string {
	return strings.ReplaceAll(strings.TrimPrefix(strings.TrimPrefix(name, "-"), "-"), "_", "-")
}

// index is built on first use, so that subcommands do not pay for it.
var index struct {
	once  sync.Once
	flags map[string]*flag
}

// flagNamed returns the flag that has this very name, in any spelling, or nil.
func flagNamed(name string) *flag {
	index.once.Do(func() {
		flags := allFlags()
		index.flags = make(map[string]*flag, 2*len(flags))
		for i := range flags {
			for name := range strings.FieldsSeq(flags[i].names) {
				index.flags[key(name)] = &flags[i]
			}
		}
	})
	return index.flags[key(name)]
}

// findFlag takes a flag's name or, as torchrun does, the start of just one of torchrun's.
func findFlag(typed string) (*flag, error) {
	wanted := key(typed)
	if f := flagNamed(typed); f != nil {
		return f, nil
	}
	var begun []string
	nearest, distance := "", min(3, len(wanted)/2+1)
	for _, f := range allFlags() {
		for name := range strings.FieldsSeq(f.names) {
			if f.peers&torchrun != 0 && name == f.name() && wanted != "" && strings.HasPrefix(name, "--"+wanted) && strings.HasPrefix(typed, "--") {
				begun = append(begun, name)
			}
			if len(wanted) < 2*len(name) && !f.refused {
				if d := smetrics.WagnerFischer(wanted, key(name), 1, 1, 1); d < distance {
					nearest, distance = name, d
				}
			}
		}
	}
	switch {
	case len(begun) == 1:
		return flagNamed(begun[0]), nil
	case len(begun) > 1:
		return nil, job.Usagef("%s is ambiguous: write one of %s", typed, strings.Join(begun, ", "))
	case nearest != "":
		return nil, job.Usagef("unknown flag %s: did you mean %s?", typed, nearest)
	}
	return nil, job.Usagef("unknown flag %s: see gorun --help; a program's own flags go after its name", typed)
}

// ignored is a peer's flag that changes nothing that a program or its user could rely on.
func ignored(of peers, names, args, why string) flag {
	return flag{names: names, args: args, help: why, peers: of}
}

// refused is a peer's flag that gorun could not honour, with the remedy.
func refused(of peers, names, args, remedy string) flag {
	return flag{names: names, args: args, help: remedy, peers: of, refused: true}
}
