package rankenv

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
)

var (
	// slurmRequests say what the user asked Slurm for. The agents' step asks for something else.
	slurmRequests = names{
		"SLURM_JOB_NAME*", "SLURM_NTASKS*", "SLURM_NPROCS*", "SLURM_CPUS_PER_*", "SLURM_GPUS", "SLURM_GPUS_HET_*",
		"SLURM_GPUS_PACK_*", "SLURM_GPUS_PER_*", "SLURM_TRES_PER_TASK*", "SLURM_MEM_PER_*",
	}
	// slurmTask describe the process that Slurm started, and how it was bound, which says nothing of a rank.
	slurmTask = names{
		"SLURM_TASK_PID", "SLURM_CPU_BIND*", "SLURM_MEM_BIND*", "SLURM_GPU_BIND", "SLURM_TRES_BIND",
		"SLURM_DISTRIBUTION", "SLURM_DIST_PLANESIZE",
	}
	// slurmDensities hold only for as many ranks as the job has tasks.
	slurmDensities = names{
		"SLURM_NTASKS_PER_CORE", "SLURM_NTASKS_PER_SOCKET", "SLURM_NTASKS_PER_GPU", "SLURM_NTASKS_PER_TRES",
	}
	// slurmShares differ between the components of a heterogeneous job.
	slurmShares = slices.Concat(slurmDensities, names{
		"SLURM_CPUS_PER_TASK", "SLURM_CPUS_PER_GPU", "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_NODE",
		"SLURM_TRES_PER_TASK",
		"SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU", "SLURM_MEM_PER_NODE",
	})
)

// setSlurmJob adds to a program's environment what srun would tell all tasks in the place of this node's ranks.
func (r *rank) setSlurmJob(v variables) {
	if v["SLURM_JOB_ID"] != "" {
		r.restoreSlurmRequests(v)
		r.setSlurmShares(v)
		r.setSlurmLayout(v)
	}
}

// restoreSlurmRequests takes the user's requests, and in a heterogeneous job those of this node's component.
func (r *rank) restoreSlurmRequests(v variables) {
	user := parseVariables(r.spec.Environ)
	components, _ := hostfile.SlurmComponents(user.get) // if they are unreadable, the job's own values remain
	if i := hostfile.ComponentOf(components, r.slurmName(v)); i >= 0 && components[i].Suffix != "" {
		for _, name := range append([]string{"SLURM_JOB_NAME"}, slurmShares...) {
			if user[name] = user[name+components[i].Suffix]; user[name] == "" {
				delete(user, name)
			}
		}
		joinComponents(v, components)
	}
	user.setPairs(r.spec.Programs[r.program].Env)
	maps.DeleteFunc(user, func(name, _ string) bool { return !slurmRequests.has(name) })
	v.drop(slurmRequests)
	v.drop(slurmTask)
	maps.Copy(v, user)
}

// joinComponents describes the whole of a heterogeneous job, where the agent's step tells of its own component.
func joinComponents(v variables, components []hostfile.Component) {
	var nodes, cpus []string
	for _, component := range components {
		cpus = append(cpus, v["SLURM_JOB_CPUS_PER_NODE"+component.Suffix])
		for _, host := range component.Hosts {
			nodes = append(nodes, host.Name)
		}
	}
	v["SLURM_JOB_NODELIST"], v["SLURM_JOB_CPUS_PER_NODE"] = hostfile.Compress(nodes), strings.Join(cpus, ",")
	v["SLURM_NODELIST"] = v["SLURM_JOB_NODELIST"]
	v.setInt("SLURM_JOB_NUM_NODES", len(nodes))
}

// setSlurmShares lowers what a task was promised to what is there for each rank.
func (r *rank) setSlurmShares(v variables) {
	if tasks := v["SLURM_NTASKS"]; tasks != "" && tasks != strconv.Itoa(r.plan.Size) {
		v.drop(slurmDensities)
	}
	for _, unit := range []string{"CPUS", "GPUS"} {
		name := "SLURM_" + unit + "_PER_TASK"
		count := strings.LastIndexByte(v[name], ':') + 1 // a GPU's type may come first
		promised, _ := strconv.Atoi(v[name][count:])
		onNode, err := strconv.Atoi(v["SLURM_"+unit+"_ON_NODE"])
		if share := max(onNode/r.localSize(), 1); err == nil && share < promised {
			v[name] = v[name][:count] + strconv.Itoa(share)
			delete(v, "SLURM_TRES_PER_TASK")
		}
	}
}

func (r *rank) setSlurmLayout(v variables) {
	var nodes, own []string
	var counts []int
	for _, node := range r.plan.Nodes {
		nodes, counts = append(nodes, node.Name), append(counts, len(node.Ranks))
	}
	if len(nodes) == 1 {
		nodes[0] = r.slurmName(v)
	}
	for _, number := range r.plan.Nodes[r.site.Node].Ranks {
		own = append(own, strconv.Itoa(number))
	}
	v["SLURM_GTIDS"] = strings.Join(own, ",")
	v["SLURM_TASKS_PER_NODE"] = hostfile.CompressCounts(counts)
	v.setInt("SLURM_NTASKS", r.plan.Size)
	v.setInt("SLURM_NPROCS", r.plan.Size)
	v.setInt("SLURM_NODEID", r.site.Node)
	v.setInt("SLURM_NNODES", len(nodes))
	// Where nodes differ, Slurm means by it the most that one has.
	if most := slices.Max(counts); most == slices.Min(counts) || v["SLURM_NTASKS_PER_NODE"] != "" {
		v.setInt("SLURM_NTASKS_PER_NODE", most)
	}
	// Libraries take these as the sign of a step, so only ranks within one get them.
	if v["SLURM_STEP_NODELIST"] != "" {
		v["SLURM_STEP_NODELIST"] = hostfile.Compress(nodes)
		v["SLURM_STEP_TASKS_PER_NODE"] = v["SLURM_TASKS_PER_NODE"]
		v.setInt("SLURM_STEP_NUM_TASKS", r.plan.Size)
		v.setInt("SLURM_STEP_NUM_NODES", len(nodes))
		if name := distribution(r.plan); name != "" {
			v["SLURM_DISTRIBUTION"] = name
		}
	}
}

// slurmName is what Slurm calls this node.
func (r *rank) slurmName(v variables) string { return cmp.Or(v["SLURMD_NODENAME"], r.host()) }

// distribution returns Slurm's name for the way in which ranks are numbered, if it has one.
func distribution(p *jobplan.Plan) string {
	var dealt []int
	for round := 0; len(dealt) < p.Size; round++ {
		for _, node := range p.Nodes {
			if round < len(node.Ranks) {
				dealt = append(dealt, node.Ranks[round])
			}
		}
	}
	switch {
	case p.Size > len(p.Nodes) && slices.IsSorted(p.NodeOfRank()):
		return "block"
	case slices.IsSorted(dealt):
		return "cyclic"
	}
	return ""
}
