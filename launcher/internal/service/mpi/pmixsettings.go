package mpi

// What the PMIx server and its clients are told.

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/plugin/pmixproc"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// singletonGuard stops an Open MPI program that has no PMIx server, and would
// otherwise run as many worlds of one. No component has the name, so MPI_Init
// fails and prints it. Other MPIs ignore it. A nested gorun knows it by its first word.
func singletonGuard(why string) []string {
	return []string{
		"OMPI_MCA_pml=gorun " + strings.ReplaceAll(why, ",", ""),
		// Version 4 would start a daemon to print it, and that at times loses the text.
		"OMPI_MCA_ess_singleton_isolated=1",
	}
}

// environ is the server's environment. It drops what an outer job's server has set.
func (s *pmixServer) environ() []string {
	environ := slices.DeleteFunc(slices.Clone(s.config.Environ), func(pair string) bool {
		return strings.HasPrefix(pair, "PMIX_") && !strings.HasPrefix(pair, "PMIX_MCA_") ||
			strings.HasPrefix(pair, "PMIX_MCA_gds=")
	})
	// The other stores are files, which a container may not see and whose format differs between versions.
	return slices.Concat(environ, []string{"PMIX_MCA_gds=hash"}, s.wireSettings())
}

// wireSettings are those on which the server and its clients must agree.
func (s *pmixServer) wireSettings() []string {
	settings := []string{"PMIX_GDS_MODULE=hash", "PMIX_BFROP_BUFFER_TYPE=PMIX_BFROP_BUFFER_NON_DESC"}
	if job.Strings(s.config.Environ).Getenv("PMIX_MCA_psec") == "" {
		settings = append(settings, "PMIX_SECURITY_MODE=native") // the other check of identity needs a daemon
	}
	return settings
}

// clientSettings stands in for PMIx_server_setup_fork, which needs a running server. It leaves out PMIX_RANK.
func (s *pmixServer) clientSettings(w pmixproc.World) []string {
	j := &s.job
	settings := append(s.wireSettings(), "PMIX_NAMESPACE="+j.Namespace(w.Number), "PMIX_HOSTNAME="+j.Host)
	uri := fmt.Sprintf("%s.%d;tcp4://%s", j.ServerNamespace(), j.Node, s.address)
	for _, version := range []string{"2", "21", "3", "4", "41"} {
		settings = append(settings, "PMIX_SERVER_URI"+version+"="+uri)
	}
	// MPICH 5 refuses to choose between PMI and PMIx. A build without PMI takes this to mean PMIx.
	if job.Strings(s.config.Environ).Getenv("MPIR_CVAR_PMI_VERSION") == "" {
		settings = append(settings, "MPIR_CVAR_PMI_VERSION=1")
	}
	return append(settings, openMPISettings(w)...)
}

func openMPISettings(w pmixproc.World) []string {
	settings := []string{
		// Open MPI 4 runs alone unless it recognises its launcher. These leave
		// it no such check and no way but PMIx. Version 5 ignores them.
		"OMPI_MCA_schizo=ompi", "OMPI_MCA_pmix=^s1,s2,cray,flux,isolated",
		// Binding is gorun's job.
		"OMPI_MCA_orte_bound_at_launch=1",
	}
	if w.Oversubscribed {
		settings = append(settings, "OMPI_MCA_mpi_oversubscribe=1")
	}
	if len(w.Hosts) > 1 { // one fence in MPI_Init is less work than a request for each pair of node and rank
		settings = append(settings, "OMPI_MCA_pmix_base_async_modex=0", "OMPI_MCA_pmix_base_collect_data=1")
	}
	if firsts, sizes := w.Programs(); len(sizes) > 1 { // for MPI_INFO_ENV in version 4
		settings = append(settings, "OMPI_NUM_APP_CTX="+strconv.Itoa(len(sizes)),
			"OMPI_FIRST_RANKS="+pmixproc.List(firsts, " "), "OMPI_APP_CTX_NUM_PROCS="+pmixproc.List(sizes, " "))
	}
	return settings
}

// pmixHostNames returns names that differ from each other, since the library
// tells nodes apart by name, and that hold none of the delimiters of its lists.
func pmixHostNames(hosts []string) []string {
	var names []string
	taken := map[string]bool{}
	for node, name := range hosts {
		name = strings.Map(func(r rune) rune {
			if strings.ContainsRune(",;:", r) {
				return '-'
			}
			return r
		}, strings.Trim(name, "[]"))
		for taken[name] {
			name += "-" + strconv.Itoa(node)
		}
		taken[name], names = true, append(names, name)
	}
	return names
}
