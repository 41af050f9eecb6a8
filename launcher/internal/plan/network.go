package plan

import "github.com/gorun-hpc/gorun/launcher/internal/cluster/netif"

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
