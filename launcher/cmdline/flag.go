package cmdline

import (
	"errors"
	"slices"
	"strings"

	"github.com/xrash/smetrics"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// peers is a set of the launchers that gorun stands in for.
type peers uint8

const (
	torchrun peers = 1 << iota
	openMPI
	hydra
	srun
)

// flag is one row of the table that parsing, help, completion and the docs share.
type flag struct {
	// names are separated by spaces, and written with their usual dashes. Any takes one dash or two.
	names string
	// args names the values in help and messages. It has no say in parsing.
	args string
	// help says what the flag does, or why it is ignored or refused.
	help string
	// topic is the flag's heading in --help. Flags kept only for the peers' sake have none.
	topic   string
	peers   peers
	set     setter
	refused bool
	// placesRanks selects the torchrun style, and dialect is the one that the flag is a sign of.
	placesRanks bool
	dialect     job.Dialect
	// perProgram lets the flag stand between a colon and -np, and noPET says that no PET_* variable gives it.
	perProgram, noPET bool
	// takesFlags lets its value be a flag, and takesPair lets NAME=VALUE stand for its two values.
	takesFlags, takesPair bool
	// suggestions are values for completion, where there are no choices.
	suggestions []string
}

// setter says which values a flag takes, and acts on them.
type setter struct {
	arity int
	// choices, if set, are the only values.
	choices []string
	// apply is nil for a flag that is ignored or refused.
	apply func(values []string) error
}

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

var topics = []string{topicRanks, topicProgram, topicHosts, topicRendezvous, topicBinding, topicCollectives,
	topicFailure, topicOutput, topicOther}

func (f *flag) name() string {
	name, _, _ := strings.Cut(f.names, " ")
	return name
}

func (p *parser) apply(f *flag, values []string) error {
	switch {
	case f.refused:
		return errors.New("not supported: " + f.help)
	case f.set.choices != nil && !slices.Contains(f.set.choices, values[0]):
		return errors.New("want one of " + strings.Join(f.set.choices, ", "))
	case f.set.apply == nil:
		return nil
	}
	p.placedAsTorchrun = p.placedAsTorchrun || f.placesRanks
	return f.set.apply(values)
}

// key is a name without its dashes, and with hyphens for underscores.
func key(name string) string {
	return strings.ReplaceAll(strings.TrimPrefix(strings.TrimPrefix(name, "-"), "-"), "_", "-")
}

// flagNamed returns the flag that has this very name, in any spelling, or nil.
func (p *parser) flagNamed(name string) *flag { return p.byKey[key(name)] }

// findFlag takes a flag's name or, as torchrun does, the start of just one of torchrun's.
func (p *parser) findFlag(typed string) (*flag, error) {
	wanted := key(typed)
	if f := p.flagNamed(typed); f != nil {
		return f, nil
	}
	var begun []string
	nearest, distance := "", min(3, len(wanted)/2+1)
	for _, f := range p.flags {
		for name := range strings.FieldsSeq(f.names) {
			if f.peers&torchrun != 0 && name == f.name() && wanted != "" && strings.HasPrefix(name, "--"+wanted) &&
				strings.HasPrefix(typed, "--") {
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
		return p.flagNamed(begun[0]), nil
	case len(begun) > 1:
		return nil, job.Usagef("%s is ambiguous: write one of %s", typed, strings.Join(begun, ", "))
	case nearest != "":
		return nil, job.Usagef("unknown flag %s: did you mean %s?", typed, nearest)
	}
	return nil, job.Usagef("unknown flag %s: see gorun --help; a program's own flags go after its name", typed)
}

// ignored is a peer's flag that changes nothing that a program or its user could rely on.
func ignored(of peers, arity int, names, args, why string) flag {
	return flag{names: names, args: args, help: why, peers: of, set: setter{arity: arity}}
}

// refused is a peer's flag that gorun could not honour, with the remedy.
func refused(of peers, names, remedy string) flag {
	return flag{names: names, help: remedy, peers: of, refused: true}
}
