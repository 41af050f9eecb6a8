package rankenv

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/program"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// torchTag is what torchrun puts before the lines of --tee.
const torchTag = "[${role_name}${local_rank}]:"

// route says where one of the rank's streams goes.
func (r *rank) route(stream job.Streams) jobplan.Route {
	o := &r.spec.Output
	name, pattern, filters := "stdout", o.StdoutPattern, o.StdoutFilters
	if stream == job.Stderr {
		name, pattern, filters = "stderr", o.StderrPattern, o.StderrFilters
	}
	if pattern != "" {
		file := r.fromDir(r.expand(pattern, name))
		return jobplan.Route{File: file, Fresh: r.empties(pattern, file), Console: o.PatternsCopy,
			Tag: r.expand(o.Tag, name)}
	}
	teed, redirected := o.Tee.Of(r.local)&stream != 0, o.Redirects.Of(r.local)&stream != 0
	route := jobplan.Route{
		Console: (teed || !redirected) && (o.LocalRanks == nil || slices.Contains(o.LocalRanks, r.local)),
		Tag:     o.Tag,
	}
	if teed {
		route.Tag = cmp.Or(o.Tag, o.TeeTag, torchTag)
	}
	route.Tag = r.expand(route.Tag, name)
	// For torchrun, --log-dir only says where the selected streams go.
	keepsAll := o.LogDir != "" && r.spec.Style != job.StyleTorchrun && !selects(o.Tee) && !selects(o.Redirects)
	if teed || redirected || keepsAll {
		route.File = filepath.Join(r.rankDir(), name+".log")
	}
	if len(filters) > 0 && route.Console {
		route.Filters, route.FilterFile = filters, filepath.Join(r.attemptDir(), "filtered_"+name+".log")
	}
	return route
}

// empties reports whether a file that the user has named starts empty. One that
// other nodes may have begun to write cannot, and a restart keeps the earlier output.
func (r *rank) empties(pattern, file string) bool {
	if r.attempt.Number > 0 || strings.HasPrefix(file, "/dev/std") || strings.HasPrefix(file, "/dev/fd/") ||
		strings.HasPrefix(file, "/proc/") {
		return false
	}
	pattern = strings.ReplaceAll(pattern, "$$", "")
	return len(r.plan.Nodes) == 1 && r.site.firstRank == 0 ||
		slices.ContainsFunc([]string{"${rank}", "${padded_rank}", "${node_rank}"}, func(field string) bool {
			return strings.Contains(pattern, field)
		})
}

func selects(s job.Selection) bool { return s.All != 0 || len(s.ByLocal) > 0 }

// expand fills in a template of [job.Output].
func (r *rank) expand(template, stream string) string {
	if !strings.Contains(template, "$") {
		return template
	}
	return strings.NewReplacer("$$", "$", "${rank}", strconv.Itoa(r.number()), "${local_rank}", strconv.Itoa(r.local),
		"${node_rank}", strconv.Itoa(r.site.Node), "${role_name}", r.spec.Torch.Role, "${hostname}",
		r.site.Survey.Hostname,
		"${stream}", stream, "${padded_rank}",
		fmt.Sprintf("%0*d", len(strconv.Itoa(r.site.firstRank+r.plan.Size)), r.number())).Replace(template)
}

func (r *rank) fromDir(path string) string {
	return program.Abs(cmp.Or(string(r.spec.Dir), "."), path)
}

// attemptDir holds an attempt's logs. In torchrun's layout each node has its own.
func (r *rank) attemptDir() string {
	run := r.attempt.JobID
	if r.spec.Style == job.StyleTorchrun {
		run = fmt.Sprintf("%s_%s-%d", strings.ReplaceAll(r.runID(), "/", "_"), run, r.site.Node)
	}
	base := cmp.Or(r.spec.Output.LogDir, filepath.Join(os.TempDir(), "torchelastic_"+r.attempt.JobID))
	return filepath.Join(r.fromDir(base), run, "attempt_"+strconv.Itoa(r.attempt.Number))
}

func (r *rank) rankDir() string {
	number := r.number()
	if r.spec.Style == job.StyleTorchrun {
		number = r.local
	}
	return filepath.Join(r.attemptDir(), strconv.Itoa(number))
}

// errorFile is empty unless the job keeps logs.
func (r *rank) errorFile() string {
	if o := &r.spec.Output; r.spec.Style == job.StyleMpirun ||
		o.LogDir == "" && !selects(o.Tee) && !selects(o.Redirects) {
		return ""
	}
	return filepath.Join(r.rankDir(), "error.json")
}
