package plan

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/gorun-hpc/gorun/internal/devices"
	"github.com/gorun-hpc/gorun/internal/job"
)

// printedRank is a row of the table, and the variables that gorun sets for that rank.
type printedRank struct {
	cells []string
	set   variables
}

// Print writes what --dry-run shows: the job, a table of ranks, and the
// variables that gorun sets or changes.
func Print(w io.Writer, spec *job.Spec, nodes []job.Node, p *job.Plan) error {
	ranks, err := printedRanks(spec, nodes, p)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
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
	for _, r := range ranks {
		row(r.cells...)
	}
	row()
	row("VARIABLE", "VALUE, BY RANK WHERE IT DIFFERS")
	all := variables{}
	for _, r := range ranks {
		maps.Copy(all, r.set)
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		row(name, describeValues(name, ranks))
	}
	return table.Flush()
}

func printedRanks(spec *job.Spec, nodes []job.Node, p *job.Plan) ([]printedRank, error) {
	attempt := job.Attempt{JobID: "JOB-ID", MasterAddr: cmp.Or(spec.Rendezvous.MasterAddr, p.Nodes[0].Name), MasterPort: nodes[0].Survey.Port}
	if len(p.Nodes) == 1 {
		attempt.MasterAddr = cmp.Or(spec.Rendezvous.MasterAddr, "127.0.0.1")
	}
	before := parseVariables(spec.Environ)
	printed := make([]printedRank, p.Size)
	for node := range p.Nodes {
		site := Site{Node: node, Survey: nodes[node].Survey, Socket: "SOCKET"}
		ranks := ranksOf(spec, p, &attempt, &site)
		masks, err := bind(&spec.Layout, &site.Survey, ranks[0].devices(), len(ranks))
		if err != nil {
			return nil, err
		}
		for _, r := range ranks {
			program := &spec.Programs[r.program]
			set := maps.Clone(before)
			set.setPairs(program.Env)
			if err := r.setVariables(set); err != nil {
				return nil, err
			}
			maps.DeleteFunc(set, func(name, value string) bool {
				_, asked := program.Env.LookupEnv(name)
				return !asked && before[name] == value
			})
			cpus := "any"
			if mask := masks[r.local]; mask != nil {
				cpus = devices.FormatCPUList(mask)
			}
			printed[r.rank] = printedRank{set: set, cells: []string{
				strconv.Itoa(r.rank), r.host(), strconv.Itoa(r.local), r.describeDevice(), cpus, r.describeCommand(),
			}}
		}
	}
	return printed, nil
}

func (r *rank) describeDevice() string {
	if r.device() < 0 {
		return "none"
	}
	found := r.devices()
	device := found.List[r.device()]
	return fmt.Sprintf("%s (%s)", device.ID, cmp.Or(device.Model, found.Vendor))
}

// describeCommand shows the command as typed if the program is on other nodes only.
func (r *rank) describeCommand() string {
	program := &r.spec.Programs[r.program]
	found, err := resolve(r.spec, program, parseVariables(slices.Concat(r.spec.Environ, program.Env)))
	if err != nil {
		found = command{head: program.Args[:1], rest: program.Args[1:]}
	}
	words := r.arguments(&found)
	for i, word := range words {
		words[i] = quote(word)
	}
	return strings.Join(words, " ")
}

func describeBackend(p *job.Plan) string {
	switch {
	case p.Unused != "":
		return p.Backend + ", because " + p.Unused
	case len(p.Fallbacks) > 0:
		return p.Backend + ", else " + strings.Join(p.Fallbacks, ", else ")
	}
	return p.Backend
}

func describeMPI(p *job.Plan) string {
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

// describeValues gives one value if all ranks have it, else a list with a gap in the middle.
func describeValues(name string, ranks []printedRank) string {
	const shown = 8
	values := make([]string, len(ranks))
	for i, r := range ranks {
		if value, set := r.set[name]; set {
			values[i] = quote(value)
		} else {
			values[i] = "-"
		}
	}
	switch {
	case !slices.ContainsFunc(values, func(value string) bool { return value != values[0] }):
		return values[0]
	case len(values) > shown+1:
		values = append(values[:shown:shown], "...", values[len(values)-1])
	}
	return strings.Join(values, " ")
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
