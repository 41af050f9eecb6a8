package rankenv

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/program"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// ofParentWorld are among the variables that Open MPI passes from a parent to its children, and do not hold for those.
var ofParentWorld = names{"OMPI_MCA_orte_ess_*", "OMPI_MCA_mpi_oversubscribe"}

// Spawned returns how this node's ranks of MPI_Comm_spawn start. p places their world alone, whose rank 0
// has the number first in the job. What the programs leave open is as for ancestor.
//
// The ranks' variables describe their own world, as in mpirun's style, and lead to no agent. They are not bound.
func Spawned(
	spec job.Spec, programs []job.Program, ancestor job.Program,
	p *jobplan.Plan, first int, attempt jobplan.Attempt, site Site,
) ([]jobplan.Launch, error) {
	dir := program.Abs(cmp.Or(string(spec.Dir), "."), string(ancestor.Dir))
	spec.Programs = nil
	for _, asked := range programs {
		asked.Env = slices.Concat(ancestor.Env, slices.DeleteFunc(slices.Clone(asked.Env), func(pair string) bool {
			name, _, _ := strings.Cut(pair, "=")
			return ofParentWorld.has(name)
		}))
		asked.Dir = job.Text(program.Abs(dir, string(asked.Dir)))
		asked.Path, asked.Bare = cmp.Or(asked.Path, ancestor.Path), ancestor.Bare
		spec.Programs = append(spec.Programs, asked)
	}
	spec.Style, spec.Torch.LocalRankArg = job.StyleMpirun, false
	spec.Layout = job.Layout{CPUSet: spec.Layout.CPUSet}
	site.Socket, site.firstRank = "", first
	return Launches(&spec, p, attempt, site)
}

// number is the rank's number in the job, by which gorun shows it.
func (r *rank) number() int { return r.site.firstRank + r.rank }
