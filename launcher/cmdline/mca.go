package cmdline

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// launcherFrameworks begin the MCA keys that Open MPI's launcher reads, and its library does not.
var launcherFrameworks = []string{
	"orte", "prte", "plm", "ras", "rmaps", "odls", "oob", "ess", "errmgr", "iof", "routed", "grpcomm", "schizo",
	"state", "rml", "filem", "regx", "rtc",
}

// mcaFlags gives the flag that each of the launcher's keys stands for.
var mcaFlags = [][2]string{
	{"orte_default_hostfile", "--default-hostfile"},
	{"prte_default_hostfile", "--default-hostfile"},
	{"oob_tcp_if_include", "--interface"},
	{"prte_if_include", "--interface"},
	{"rmaps_base_mapping_policy", "--map-by"},
	{"rmaps_default_mapping_policy", "--map-by"},
	{"rmaps_base_ranking_policy", "--rank-by"},
	{"rmaps_default_ranking_policy", "--rank-by"},
	{"rmaps_base_oversubscribe", "--oversubscribe"},
	{"rmaps_base_no_oversubscribe", "--nooversubscribe"},
	{"rmaps_base_no_schedule_local", "--nolocal"},
	{"rmaps_rank_file_path", "--rankfile"},
	{"orte_rankfile", "--rankfile"},
	{"hwloc_base_binding_policy", "--bind-to"},
	{"hwloc_default_binding_policy", "--bind-to"},
	{"hwloc_base_bind_to_core", "--bind-to-core"},
	{"hwloc_base_bind_to_socket", "--bind-to-socket"},
	{"hwloc_base_cpu_list", "--cpu-set"},
	{"hwloc_base_cpu_set", "--cpu-set"},
	{"hwloc_default_cpu_list", "--cpu-set"},
	{"hwloc_base_report_bindings", "--report-bindings"},
	{"hwloc_base_use_hwthreads_as_cpus", "--use-hwthread-cpus"},
	{"orte_tag_output", "--tag-output"},
	{"orte_timestamp_output", "--timestamp-output"},
	{"odls_base_sigkill_timeout", "--grace"},
}

// harmlessMCA tune how Open MPI's daemons start and talk, which is not how gorun's do.
var harmlessMCA = []string{
	"plm", "oob", "routed", "routed_radix", "grpcomm", "regx", "oob_tcp_if_exclude", "prte_if_exclude",
	"plm_rsh_no_tree_spawn", "plm_ssh_no_tree_spawn", "plm_rsh_num_concurrent", "plm_ssh_num_concurrent",
	"orte_base_help_aggregate", "orte_keep_fqdn_hostnames", "prte_keep_fqdn_hostnames", "orte_tmpdir_base",
	"prte_tmpdir_base",
	"orte_allow_run_as_root", "orte_startup_timeout", "orte_execute_quiet", "rmaps_base_inherit",
	"rmaps_default_inherit",
}

// allocatorKey picks the schedulers whose allocations Open MPI reads. That is harmless only if hosts are named.
const allocatorKey = "ras"

// placementMCA place or bind ranks in ways that no flag has, as do the keys of rmaps that are not in mcaFlags.
var placementMCA = []string{
	"hwloc_base_slot_list", "hwloc_base_topo_file", "hwloc_use_topo_file", "hwloc_base_mem_alloc_policy",
	"hwloc_default_mem_alloc_policy", "orte_default_dash_host", "prte_default_dash_host",
}

// mcaFlag returns the flag that a key stands for, or "".
func mcaFlag(name string) string {
	if i := slices.IndexFunc(mcaFlags, func(pair [2]string) bool { return pair[0] == name }); i >= 0 {
		return mcaFlags[i][1]
	}
	return ""
}

func steersPlacement(name string) bool {
	return name == allocatorKey || strings.HasPrefix(name, "rmaps") || slices.Contains(placementMCA, name)
}

// setMCA passes a key for the library to all ranks, and acts on one for the launcher.
func (p *parser) setMCA(name, value string) (err error) {
	if flag := mcaFlag(name); flag != "" {
		p.typed[p.flagNamed(flag)] = true
		return p.applyText(p.flagNamed(flag), []string{value})
	}
	nodes := &p.spec.Nodes
	framework, _, _ := strings.Cut(name, "_")
	switch {
	case name == "plm_rsh_agent" || name == "plm_ssh_agent" || name == "orte_rsh_agent":
		first, _, _ := strings.Cut(value, " : ") // of several to try
		err = cmp.Or(checkText(first), assign(p, &nodes.Rsh, first))
	case name == "plm_rsh_args" || name == "plm_ssh_args":
		err = assign(p, &nodes.RshArgs, value)
	case strings.HasSuffix(name, "_no_tree_spawn") && (value == "1" || value == "true"):
		err = assign(p, &nodes.Fanout, job.MaxRanks)
	case name == "orte_set_default_slots" || name == "prte_set_default_slots":
		err = assignNumber(p, &nodes.DefaultSlots, value, 1, job.MaxRanksPerNode)
	case name == "mca_base_env_list":
		err = p.exportList(p.common, value, cmp.Or(p.spec.Environ.Getenv("OMPI_MCA_mca_base_env_list_delimiter"), ";"))
	case name == "rmaps" && value == "seq":
		err = p.mapBy(value)
	case name == "rmaps" && value == "rank_file": // --rankfile implies it
	case name == allocatorKey:
		_, err = p.decide(allocatorKey, value)
	case name == "orte_abort_on_non_zero_status" && (value == "1" || value == "true"):
	case !slices.Contains(launcherFrameworks, framework) && !steersPlacement(name):
		err = p.setVariable(p.common, "OMPI_MCA_"+name, value)
	case !slices.Contains(harmlessMCA, name) && !strings.HasSuffix(name, "_verbose"):
		err = errors.New("this key is for Open MPI's own launcher, and is not supported: leave it out, " +
			"or see gorun --help for a flag")
	}
	return err
}

func (p *parser) exportList(s *section, list, separator string) error {
	for item := range strings.SplitSeq(list, separator) {
		if err := p.export(s, item); err != nil && item != "" {
			return err
		}
	}
	return nil
}
