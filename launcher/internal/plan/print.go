package plan

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// shownRanks is how many values of a variable are listed before the last rank's.
const shownRanks = 8

// preview is what --dry-run shows of the ranks.
type preview struct {
	rows []string
	// samples holds the variables that gorun sets for the first ranks and the last.
	samples map[int]variables
	// differs has an entry for each variable that gorun sets: whether ranks get different values.
	differs map[string]bool
}

// Print writes what --dry-run shows: the job, a table of ranks, and the
// variables that gorun sets or changes.
func Print(w io.Writer, spec *job.Spec, nodes []jobplan.Node, p *jobplan.Plan) error {
	ranks, err := previewRanks(spec, nodes, p)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(w)
	table := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	row := func(cells ...string) { fmt.Fprintln(table, strings.Join(cells, "\t")) }
	c := &spec.Collectives
	row("style", string(spec.Style))
	row("ranks", strconv.Itoa(p.Size))
	row("nodes", strconv.Itoa(len(p.Nodes)))
	row("backend", describeBackend(p))
	row("placement", string(c.Placement))
	row("stream policy", string(c.StreamPolicy))
	row("mpi", describeMPI(p))
	row()
	row("RANK", "HOST", "LOCAL", "DEVICE", "CPUS", "COMMAND")
	for _, cells := range ranks.rows {
		row(cells)
	}
	row()
	row("VARIABLE", "VALUE, BY RANK WHERE IT DIFFERS")
	for _, name := range slices.Sorted(maps.Keys(ranks.differs)) {
		row(name, ranks.describeValues(name))
	}
	return cmp.Or(table.Flush(), buffered.Flush())
}

func previewRanks(spec *job.Spec, nodes []jobplan.Node, p *jobplan.Plan) (*preview, error) {
	attempt := jobplan.Attempt{JobID: "JOB-ID", MasterAddr: cmp.Or(spec.Rendezvous.MasterAddr, p.Nodes[0].Name), MasterPort: nodes[0].Survey.Port}
	if len(p.Nodes) == 1 {
		attempt.MasterAddr = cmp.Or(spec.Rendezvous.MasterAddr, "127.0.0.1")
	}
	before := parseVariables(spec.Environ)
	environs, commands := make([]variables, len(spec.Programs)), make([]command, len(spec.Programs))
	for i := range spec.Programs {
		program := &spec.Programs[i]
		environs[i] = programEnviron(spec, program, spec.Origin)
		var err error
		if commands[i], err = resolve(spec, program, environs[i]); err != nil { // it may be on other nodes only
			commands[i] = command{head: program.Args[:1], rest: program.Args[1:]}
		}
	}
	v := &preview{rows: make([]string, p.Size), samples: map[int]variables{}, differs: map[string]bool{}}
	for node := range p.Nodes {
		site := Site{Node: node, Survey: nodes[node].Survey, Socket: "SOCKET"}
		ranks := ranksOf(spec, p, &attempt, &site)
		masks, err := bind(&spec.Layout, &site.Survey, ranks[0].devices(), len(ranks))
		if err != nil {
			return nil, err
		}
		var shared variables
		for i, r := range ranks {
			if i == 0 || r.program != ranks[i-1].program {
				shared = maps.Clone(environs[r.program])
				r.setSlurmJob(shared)
			}
			set := maps.Clone(shared)
			if err := r.setVariables(set, shared); err != nil {
				return nil, err
			}
			maps.DeleteFunc(set, func(name, value string) bool {
				_, asked := spec.Programs[r.program].Env.LookupEnv(name)
				return !asked && before[name] == value
			})
			v.addVariables(r.rank, set)
			v.rows[r.rank] = fmt.Sprintf("%d\t%s\t%d\t%s\t%s\t%s", r.rank, r.host(), r.local, r.describeDevice(),
				cmp.Or(textio.Ranges(masks[r.local]), "any"), quoteAll(r.arguments(&commands[r.program])))
		}
	}
	return v, nil
}

// addVariables is called for rank 0 first.
func (v *preview) addVariables(rank int, set variables) {
	if rank < shownRanks || rank == len(v.rows)-1 {
		v.samples[rank] = set
	}
	first := v.samples[0]
	for _, some := range []variables{first, set} {
		for name := range some {
			v.differs[name] = v.differs[name] || set[name] != first[name]
		}
	}
}

// describeValues gives one value if all ranks have it, else a list with a gap before the last.
func (v *preview) describeValues(name string) string {
	if !v.differs[name] {
		return quote(v.samples[0][name])
	}
	var values []string
	for _, rank := range slices.Sorted(maps.Keys(v.samples)) {
		if rank > shownRanks {
			values = append(values, "...")
		}
		if value, set := v.samples[rank][name]; set {
			values = append(values, quote(value))
		} else {
			values = append(values, "-")
		}
	}
	return strings.Join(values, " ")
}

func (r *rank) describeDevice() string {
	if r.device() < 0 {
		return "none"
	}
	found := r.devices()
	device := found.List[r.device()]
	return fmt.Sprintf("%s (%s)", device.ID, cmp.Or(device.Model, found.Vendor))
}

func describeBackend(p *jobplan.Plan) string {
	switch {
	case p.Unused != "":
		return p.Backend + ", because " + p.Unused
	case len(p.Fallbacks) > 0:
		return p.Backend + ", else " + strings.Join(p.Fallbacks, ", else ")
	}
	return p.Backend
}

func describeMPI(p *jobplan.Plan) string {
	switch {
	case p.PMI && p.PMIx:
		return "pmi, pmix"
	case p.PMI:
		return "pmi"
	case p.PMIx:
		return "pmix"
	}
	return "none"
}

func quoteAll(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quote(word)
	}
	return strings.Join(quoted, " ")
}

// quote makes one word of any text, on one line, as bash would read it.
func quote(text string) string {
	plain := func(c rune) bool {
		return unicode.IsLetter(c) || unicode.IsDigit(c) || strings.ContainsRune("%+,-./:=@_", c)
	}
	switch {
	case strings.ContainsFunc(text, func(c rune) bool { return !unicode.IsPrint(c) || c == unicode.ReplacementChar }):
		escaped := strconv.Quote(text)
		return "$'" + strings.ReplaceAll(escaped[1:len(escaped)-1], "'", `\'`) + "'"
	case text == "" || strings.ContainsFunc(text, func(c rune) bool { return !plain(c) }):
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	return text
}
