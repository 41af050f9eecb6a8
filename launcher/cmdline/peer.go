package cmdline

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// dialect gathers the signs of whether a command was written for Open MPI or for Hydra, which read
// a host list differently. The first sign of the strongest kind decides.
type dialect struct {
	// byHostFlag comes from a flag for hosts that only one of them spells so, byOtherFlag from any
	// other flag that only one has, and byName from the command's name.
	byHostFlag, byOtherFlag, byName job.Dialect
}

func dialectOfName(path string) job.Dialect {
	name, suffix, _ := strings.Cut(filepath.Base(path), ".")
	switch {
	case StyleOfName(path) != job.StyleMpirun:
		return ""
	case suffix == "hydra" || suffix == "mpich" || name == "mpiexec" && suffix != "openmpi":
		return job.DialectHydra
	}
	return job.DialectOpenMPI
}

func (d *dialect) note(f *flag, typed string) {
	switch {
	case slices.Contains([]string{"hosts", "hostlist", "f", "ppn"}, key(typed)):
		d.byHostFlag = cmp.Or(d.byHostFlag, job.DialectHydra)
	case slices.Contains([]string{"-H", "--host", "--hostfile", "--default-hostfile"}, typed):
		d.byHostFlag = cmp.Or(d.byHostFlag, job.DialectOpenMPI)
	default:
		d.byOtherFlag = cmp.Or(d.byOtherFlag, f.dialect)
	}
}

// finishDialect says whose rules place and bind the ranks.
func (p *parser) finishDialect() {
	spec, layout, d := &p.spec, &p.spec.Layout, p.dialect
	chosen := cmp.Or(d.byHostFlag, d.byOtherFlag, d.byName)
	// Hydra maps ranks to the unit that it binds them to.
	isHydras := chosen == job.DialectHydra || p.decisions[&layout.BindTo].name == "HYDRA_BINDING"
	if isHydras && spec.Style == job.StyleMpirun && !p.isGiven(&layout.MapBy) && cpuUnit(string(layout.BindTo)) != "" {
		layout.MapBy = layout.BindTo
	}
	byPPN := key(p.decisions[&layout.PerNode].name) == "ppn"
	bothLists := spec.Nodes.HostFile != "" && spec.Nodes.Hosts != nil
	switch {
	case layout.PerNode > 0 && !byPPN, layout.MapBy == job.UnitNode, layout.RankBy == job.UnitNode, bothLists:
		spec.Nodes.Dialect = job.DialectOpenMPI // Hydra has none of these
	case byPPN:
		spec.Nodes.Dialect = job.DialectHydra
	case spec.Nodes.HostFile != "" || spec.Nodes.Hosts != nil:
		spec.Nodes.Dialect = cmp.Or(chosen, job.DialectOpenMPI)
	}
}
