//go:build pmix

package pmix

// #include "server.h"
import "C"

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/plugin/pmixproc"
	"github.com/gorun-hpc/gorun/internal/textio"
)

// nodeOversubscribed is PMIX_NODE_OVERSUBSCRIBED, which older headers lack.
const nodeOversubscribed = "pmix.ndosub"

// layout describes a world in the attributes of the PMIx standard.
type layout struct {
	pmixproc.World
	job       *pmixproc.Job
	namespace string
	ranksOn   [][]int
}

func newLayout(job *pmixproc.Job, world pmixproc.World) layout {
	l := layout{World: world, job: job, namespace: job.Namespace(world.Number)}
	l.ranksOn = make([][]int, max(len(world.Hosts), job.Node+1))
	for rank, node := range world.Nodes {
		l.ranksOn[node] = append(l.ranksOn[node], rank)
	}
	return l
}

func serverInfo(job *pmixproc.Job) infoList {
	return infoList{
		{C.PMIX_SERVER_NSPACE, job.ServerNamespace()},
		{C.PMIX_SERVER_RANK, rankValue(job.Node)},
		{C.PMIX_SERVER_TMPDIR, job.Dir},
		{C.PMIX_SYSTEM_TMPDIR, job.Dir},
		{C.PMIX_HOSTNAME, job.Host},
		{C.PMIX_NODEID, uint32(job.Node)},
	}
}

// nodeInfo describes the nodes that have ranks of the world.
func (l layout) nodeInfo() (list infoList) {
	var hosts, placement []string
	for node, ranks := range l.ranksOn {
		if len(ranks) == 0 {
			continue
		}
		if node != len(hosts) { // the library would number it by its place in the map
			list = append(list, info{C.PMIX_NODE_INFO_ARRAY, infoList{
				{C.PMIX_HOSTNAME, l.Hosts[node]}, {C.PMIX_NODEID, uint32(node)},
			}})
		}
		hosts, placement = append(hosts, l.Hosts[node]), append(placement, pmixproc.List(ranks, ","))
	}
	list = append(list,
		info{C.PMIX_NUM_NODES, uint32(len(hosts))},
		info{C.PMIX_NODE_MAP, nodeMap(strings.Join(hosts, ","))},
		info{C.PMIX_PROC_MAP, procMap(strings.Join(placement, ";"))},
	)
	if local := l.ranksOn[l.job.Node]; len(local) > 0 {
		list = append(list,
			info{C.PMIX_LOCAL_SIZE, uint32(len(local))},
			info{C.PMIX_LOCAL_PEERS, pmixproc.List(local, ",")},
			info{C.PMIX_LOCALLDR, rankValue(local[0])},
		)
	}
	return list
}

func (l layout) jobInfo() (infoList, error) {
	size := uint32(len(l.Nodes))
	firsts, sizes := l.Programs()
	dir := l.job.Dir
	if l.Number > 0 && len(l.ranksOn[l.job.Node]) > 0 { // Open MPI names some of its files by rank alone
		dir = filepath.Join(dir, "world-"+strconv.Itoa(l.Number))
		if err := os.Mkdir(dir, 0o700); err != nil {
			return nil, err
		}
	}
	list := infoList{
		{C.PMIX_JOBID, l.namespace},
		{C.PMIX_JOB_SIZE, size},
		{C.PMIX_UNIV_SIZE, uint32(l.job.Universe)},
		{C.PMIX_MAX_PROCS, size},
		{C.PMIX_JOB_NUM_APPS, uint32(len(sizes))},
		{C.PMIX_NPROC_OFFSET, rankValue(l.First)},
		{C.PMIX_TMPDIR, l.job.Dir},
		{C.PMIX_NSDIR, dir},
		{C.PMIX_TDIR_RMCLEAN, true},
		// Open MPI 5 shows these in MPI_INFO_ENV.
		{"OMPI_FIRST_RANKS", pmixproc.List(firsts, " ")},
		{"OMPI_APP_SIZES", pmixproc.List(sizes, " ")},
	}
	list = append(list, l.nodeInfo()...)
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
				{C.PMIX_GLOBAL_RANK, rankValue(l.First + rank)},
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
