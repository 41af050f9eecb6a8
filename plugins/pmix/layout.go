//go:build pmix

package pmix

// #include "server.h"
import "C"

import (
	"strings"

	"github.com/gorun-hpc/gorun/internal/plugin/pmixproc"
	"github.com/gorun-hpc/gorun/internal/textio"
)

// nodeOversubscribed is PMIX_NODE_OVERSUBSCRIBED, which older headers lack.
const nodeOversubscribed = "pmix.ndosub"

// layout describes the job in the attributes of the PMIx standard.
type layout struct {
	pmixproc.Job
	ranksOn [][]int
}

func newLayout(job pmixproc.Job) layout {
	l := layout{Job: job, ranksOn: make([][]int, len(job.Hosts))}
	for rank, node := range job.Nodes {
		l.ranksOn[node] = append(l.ranksOn[node], rank)
	}
	return l
}

func (l layout) serverInfo() infoList {
	return infoList{
		{C.PMIX_SERVER_NSPACE, l.ServerNamespace()},
		{C.PMIX_SERVER_RANK, rankValue(l.Node)},
		{C.PMIX_SERVER_TMPDIR, l.Dir},
		{C.PMIX_SYSTEM_TMPDIR, l.Dir},
		{C.PMIX_HOSTNAME, l.Hosts[l.Node]},
		{C.PMIX_NODEID, uint32(l.Node)},
	}
}

func (l layout) jobInfo() (infoList, error) {
	size, local := uint32(len(l.Nodes)), l.ranksOn[l.Node]
	firsts, sizes := l.Programs()
	var placement []string
	for _, ranks := range l.ranksOn {
		placement = append(placement, pmixproc.List(ranks, ","))
	}
	list := infoList{
		{C.PMIX_JOBID, l.Namespace},
		{C.PMIX_JOB_SIZE, size},
		{C.PMIX_UNIV_SIZE, size},
		{C.PMIX_MAX_PROCS, size},
		{C.PMIX_JOB_NUM_APPS, uint32(len(sizes))},
		{C.PMIX_NPROC_OFFSET, rankValue(0)},
		{C.PMIX_NUM_NODES, uint32(len(l.Hosts))},
		{C.PMIX_NODE_MAP, nodeMap(strings.Join(l.Hosts, ","))},
		{C.PMIX_PROC_MAP, procMap(strings.Join(placement, ";"))},
		{C.PMIX_LOCAL_SIZE, uint32(len(local))},
		{C.PMIX_LOCAL_PEERS, pmixproc.List(local, ",")},
		{C.PMIX_LOCALLDR, rankValue(local[0])},
		{C.PMIX_TMPDIR, l.Dir},
		{C.PMIX_NSDIR, l.Dir},
		{C.PMIX_TDIR_RMCLEAN, true},
		// Open MPI 5 shows these in MPI_INFO_ENV.
		{"OMPI_FIRST_RANKS", pmixproc.List(firsts, " ")},
		{"OMPI_APP_SIZES", pmixproc.List(sizes, " ")},
	}
	if l.Oversubscribed { // Open MPI looks only for its presence
		list = append(list, info{nodeOversubscribed, true})
	}
	for app := range sizes {
		list = append(list, info{C.PMIX_APP_INFO_ARRAY, infoList{
			{C.PMIX_APPNUM, uint32(app)},
			{C.PMIX_APP_SIZE, uint32(sizes[app])},
			{C.PMIX_APPLDR, rankValue(firsts[app])},
		}})
	}
	for node, ranks := range l.ranksOn {
		for localRank, rank := range ranks {
			binding, err := l.bindingInfo(rank)
			if err != nil {
				return nil, err
			}
			list = append(list, info{C.PMIX_PROC_INFO_ARRAY, append(infoList{
				{C.PMIX_RANK, rankValue(rank)},
				{C.PMIX_GLOBAL_RANK, rankValue(rank)},
				{C.PMIX_APPNUM, uint32(l.Apps[rank])},
				{C.PMIX_APP_RANK, rankValue(rank - firsts[l.Apps[rank]])},
				{C.PMIX_NODEID, uint32(node)},
				{C.PMIX_HOSTNAME, l.Hosts[node]},
				{C.PMIX_LOCAL_RANK, uint16(localRank)},
				{C.PMIX_NODE_RANK, uint16(localRank)},
			}, binding...)})
		}
	}
	return list, nil
}

// bindingInfo tells Open MPI which ranks share a socket, a NUMA node, a cache or a core.
func (l layout) bindingInfo(rank int) (infoList, error) {
	if l.CPUs[rank] == nil {
		return nil, nil
	}
	cpus := textio.Ranges(l.CPUs[rank])
	parts, err := locality(cpus)
	if parts == "" {
		return nil, err
	}
	return infoList{{C.PMIX_CPUSET, cpus}, {C.PMIX_LOCALITY_STRING, parts}}, nil
}
