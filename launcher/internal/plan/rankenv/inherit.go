package rankenv

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/netif"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// variables is an environment.
type variables map[string]string

func parseVariables(pairs []string) variables {
	v := make(variables, len(pairs))
	v.setPairs(pairs)
	return v
}

func (v variables) setPairs(pairs []string) {
	for _, pair := range pairs {
		if name, value, ok := strings.Cut(pair, "="); ok {
			v[name] = value
		}
	}
}

func (v variables) setInt(name string, n int) { v[name] = strconv.Itoa(n) }

func (v variables) setDefault(name, value string) {
	if _, set := v[name]; !set {
		v[name] = value
	}
}

func (v variables) get(name string) string { return v[name] }

func (v variables) lookup(name string) (string, bool) {
	value, set := v[name]
	return value, set
}

func (v variables) drop(n names) {
	maps.DeleteFunc(v, func(name, _ string) bool { return n.has(name) })
}

// pairs returns NAME=value, sorted.
func (v variables) pairs() []string {
	pairs := make([]string, 0, len(v))
	for name, value := range v {
		pairs = append(pairs, name+"="+value)
	}
	slices.Sort(pairs)
	return pairs
}

// pairsLike is pairs, given an earlier result for the same names, whose unchanged
// strings it shares. That keeps hundreds of ranks quick to plan and small.
func (v variables) pairsLike(earlier []string) []string {
	if len(earlier) != len(v) {
		return v.pairs()
	}
	pairs := slices.Clone(earlier)
	for i, pair := range pairs {
		if name, value, _ := strings.Cut(pair, "="); v[name] != value {
			pairs[i] = name + "=" + v[name]
		}
	}
	return pairs
}

// names lists variables. A * at either end stands for any text.
type names []string

func (n names) has(name string) bool {
	return slices.ContainsFunc(n, func(pattern string) bool {
		switch {
		case pattern[0] == '*':
			return strings.HasSuffix(name, pattern[1:])
		case pattern[len(pattern)-1] == '*':
			return strings.HasPrefix(name, pattern[:len(pattern)-1])
		}
		return name == pattern
	})
}

var (
	// perHost describe one machine or one login. They never travel to another.
	perHost = names{
		"HOSTNAME", "HOST", "DISPLAY", "XAUTHORITY", "SSH_*", "XDG_RUNTIME_DIR", "XDG_SESSION_*",
		"DBUS_SESSION_BUS_ADDRESS", "KRB5CCNAME",
		"SLURMD_NODENAME", "SLURM_NODEID", "SLURM_TASK_PID", "SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE",
		"SLURM_TOPOLOGY_*",
		"POD_NAME", "POD_IP", "NVIDIA_VISIBLE_DEVICES",
	}
	// hostFirst travel only to a node that does not set them itself.
	hostFirst = names{"*_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "TMPDIR"}
	// essential are what srun's --export leaves in any case.
	essential = slices.Concat(hostFirst, names{"PATH", "SLURM*", "GORUN_*"})

	// outerMPI would connect a rank to the launcher of an outer job.
	outerMPI = names{
		"PMI_*", "PMIX_NAMESPACE", "PMIX_RANK", "PMIX_ID", "PMIX_SERVER_*", "PMIX_DSTORE_*", "PMIX_GDS_MODULE",
		"PMIX_SECURITY_MODE",
		"PMIX_BFROP_BUFFER_TYPE", "PMIX_PTL_MODULE", "PMIX_HOSTNAME", "PMIX_VERSION", "PMIX_SYSTEM_TMPDIR",
		"OMPI_COMM_WORLD_*", "OMPI_UNIVERSE_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_*",
	}
	// outerOpenMPI are set for a rank by Open MPI's mpirun or gorun, and otherwise by the user.
	outerOpenMPI = names{
		"OMPI_MCA_ess*", "OMPI_MCA_orte_*", "OMPI_MCA_pmix", "OMPI_APP_CTX_NUM_PROCS", "OMPI_NUM_APP_CTX",
		"OMPI_FIRST_RANKS",
		"OMPI_WORLD_*", "OMPI_COMMAND", "OMPI_ARGV", "PRTE_LAUNCHED",
		"OMPI_MCA_schizo", "OMPI_MCA_mpi_oversubscribe", "OMPI_MCA_pmix_base_async_modex",
		"OMPI_MCA_pmix_base_collect_data",
	}
	// outerTorch are set for a rank by torchrun or gorun, and otherwise by the user.
	outerTorch = names{
		"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE", "ROLE_NAME",
		"ROLE_RANK", "ROLE_WORLD_SIZE",
		"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS",
		"TORCHELASTIC_USE_AGENT_STORE", "TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_SIGNALS_TO_HANDLE",
	}
)

// varToken holds the secret of the links between nodes, which ranks have no use for.
const varToken = "GORUN_TOKEN"

// inherited returns what ranks on this host take over from the user's
// environment. If bare, nothing travels: as under Hydra, they get the node's own.
func inherited(spec *job.Spec, site *Site, bare bool) variables {
	v, own := parseVariables(spec.Environ), parseVariables(site.Environ)
	if spec.Origin != "" && spec.Origin != site.Survey.Hostname {
		v.drop(perHost)
	}
	v.addLogin(own)
	// srun has passed the user's variables on, as changed by the site and the container.
	step := own["SLURM_STEP_ID"]
	startedBySrun := step != "" && step != v["SLURM_STEP_ID"] && own["SLURM_JOB_ID"] == v["SLURM_JOB_ID"]
	for name, value := range own {
		if startedBySrun || perHost.has(name) || hostFirst.has(name) {
			v[name] = value
		}
	}
	if bare {
		v = own
	}
	if v["OMPI_MCA_orte_hnp_uri"] != "" || v["PRTE_LAUNCHED"] != "" || v["PMIX_NAMESPACE"] != "" {
		v.drop(outerOpenMPI)
	}
	if v["TORCHELASTIC_RUN_ID"] != "" {
		v.drop(outerTorch)
	}
	v.drop(outerMPI)
	if strings.HasPrefix(v["OMPI_MCA_pml"], "gorun") { // an outer gorun's guard against worlds of one
		delete(v, "OMPI_MCA_pml")
	}
	// this node has no gorun but the copy that ssh brought
	if dir := own["GORUN_COPY_DIR"]; dir != "" && v["PATH"] != "" {
		v["PATH"] += ":" + dir
	}
	delete(v, varToken)
	delete(v, VarLogin)
	delete(v, env.VarSocket)
	return v
}

// programEnviron is the environment that all ranks of a program on this host start from.
func programEnviron(spec *job.Spec, program *job.Program, site *Site) variables {
	v := inherited(spec, site, program.Bare)
	if program.Clean {
		maps.DeleteFunc(v, func(name, _ string) bool { return !essential.has(name) })
	}
	v.setPairs(program.Env)
	steerLibraries(v, spec.Nodes.Interface)
	return v
}

// Base returns the variables of a program's ranks, without those that depend on the plan.
func Base(spec *job.Spec, program *job.Program, site *Site) job.Strings {
	return programEnviron(spec, program, site).pairs()
}

// steerLibraries passes --interface on to the libraries that open sockets of
// their own, unless the user has told them otherwise. gorun's automatic choice
// is not passed on, since it would override a site's configuration files.
func steerLibraries(v variables, filter string) {
	if filter == "" {
		return
	}
	node, err := netif.Describe(filter)
	if err != nil { // a job on several nodes has been refused already, and one on this node needs no network
		return
	}
	name := node.PinnedInterface()
	v.setDefault("GLOO_SOCKET_IFNAME", name)
	v.setDefault("HCCL_SOCKET_IFNAME", "="+name)
	v.setDefault("NCCL_SOCKET_IFNAME", "="+name) // without the sign, both take a prefix
	if v["OMPI_MCA_btl_tcp_if_exclude"] == "" {  // Open MPI refuses to have both
		v.setDefault("OMPI_MCA_btl_tcp_if_include", name)
	}
}
