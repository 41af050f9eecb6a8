// Package plan turns a [job.Spec] into the commands that start its ranks. Each agent surveys its node
// (package survey), the coordinator spreads the ranks over the nodes (package place), and each agent works
// out how to start its own (packages rankenv and program). This package shows the outcome, for --dry-run.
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
	"github.com/gorun-hpc/gorun/launcher/internal/plan/place"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/rankenv"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// shownRanks is how many values of a variable are listed before the last rank's.
const shownRanks = 8

// preview is what --dry-run shows of the ranks.
type preview struct {
	rows []string
	// samples holds the variables that gorun sets for the first ranks and the last.
	samples map[int]map[string]string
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
	if memory := spec.Layout.Memory; memory.Policy != "" {
		row("memory", strings.TrimSuffix(string(memory.Policy)+":"+textio.Ranges(memory.Nodes), ":"))
	}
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
	attempt := jobplan.Attempt{JobID: "JOB-ID", MasterAddr: cmp.Or(spec.Rendezvous.MasterAddr, p.Nodes[0].Name),
		MasterPort: nodes[0].Survey.Port}
	if len(p.Nodes) == 1 {
		attempt.MasterAddr = cmp.Or(spec.Rendezvous.MasterAddr, "127.0.0.1")
	}
	v := &preview{rows: make([]string, p.Size), samples: map[int]map[string]string{}, differs: map[string]bool{}}
	before := map[string]bool{}
	for _, pair := range spec.Environ {
		before[pair] = true
	}
	for node, placed := range p.Nodes {
		site := rankenv.Site{Node: node, Survey: nodes[node].Survey, Socket: "SOCKET", Environ: spec.Environ,
			DryRun: true}
		launches, err := rankenv.Launches(spec, p, attempt, site)
		if err != nil {
			return nil, err
		}
		for _, l := range launches {
			set := map[string]string{}
			for _, pair := range l.Env {
				name, value, _ := strings.Cut(pair, "=")
				if _, asked := spec.Programs[l.Program].Env.LookupEnv(name); asked || !before[pair] {
					set[name] = value
				}
			}
			v.addVariables(l.Rank, set)
			v.rows[l.Rank] = fmt.Sprintf("%d\t%s\t%d\t%s\t%s\t%s", l.Rank, placed.Name, l.LocalRank,
				describeDevice(place.Devices(p.Backend, &site.Survey), l.Device),
				cmp.Or(textio.Ranges(l.CPUs), "any"), quoteAll(l.Args))
		}
	}
	return v, nil
}

// addVariables is called for rank 0 first.
func (v *preview) addVariables(rank int, set map[string]string) {
	if rank < shownRanks || rank == len(v.rows)-1 {
		v.samples[rank] = set
	}
	first := v.samples[0]
	for _, some := range []map[string]string{first, set} {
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

func describeDevice(found jobplan.Devices, index int) string {
	if index < 0 {
		return "none"
	}
	device := found.List[index]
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
