//go:build pmix

package pmix

// #include "server.h"
import "C"

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/pmixrpc"
)

// nodeOversubscribed is PMIX_NODE_OVERSUBSCRIBED, which older headers lack.
const nodeOversubscribed = "pmix.ndosub"

// delimiters have a meaning in the library's lists of names.
var delimiters = strings.NewReplacer(",", "-", ";", "-", ":", "-", "[", "", "]", "")

// layout describes the job in the attributes of the PMIx standard.
type layout struct {
	pmixrpc.Job
	// names differ from each other, since the library tells nodes apart by name.
	names   []string
	ranksOn [][]int
}

func newLayout(job pmixrpc.Job) layout {
	l := layout{Job: job, ranksOn: make([][]int, len(job.Hosts))}
	taken := map[string]bool{}
	for node, name := range job.Hosts {
		name = delimiters.Replace(name)
		for taken[name] {
			name += "-" + strconv.Itoa(node)
		}
		taken[name], l.names = true, append(l.names, name)
	}
	for rank, node := range job.Nodes {
		l.ranksOn[node] = append(l.ranksOn[node], rank)
	}
	return l
}

func (l layout) serverInfo() infoList {
	return infoList{
		{C.PMIX_SERVER_NSPACE, fmt.Sprint(l.Namespace, "-server-", os.Getpid())},
		{C.PMIX_SERVER_RANK, rankValue(l.Node)},
		{C.PMIX_SERVER_TMPDIR, l.Dir},
		{C.PMIX_SYSTEM_TMPDIR, l.Dir},
		{C.PMIX_HOSTNAME, l.names[l.Node]},
		{C.PMIX_NODEID, uint32(l.Node)},
	}
}

func (l layout) jobInfo() infoList {
	size, local, apps := uint32(len(l.Nodes)), l.ranksOn[l.Node], slices.Max(l.Apps)+1
	var placement []string
	for _, ranks := range l.ranksOn {
		placement = append(placement, commaList(ranks))
	}
	list := infoList{
		{C.PMIX_JOBID, l.Namespace},
		{C.PMIX_JOB_SIZE, size},
		{C.PMIX_UNIV_SIZE, size},
		{C.PMIX_MAX_PROCS, size},
		{C.PMIX_JOB_NUM_APPS, uint32(apps)},
		{C.PMIX_NUM_NODES, uint32(len(l.names))},
		{C.PMIX_NODE_MAP, nodeMap(strings.Join(l.names, ","))},
		{C.PMIX_PROC_MAP, procMap(strings.Join(placement, ";"))},
		{C.PMIX_LOCAL_SIZE, uint32(len(local))},
		{C.PMIX_LOCAL_PEERS, commaList(local)},
		{C.PMIX_LOCALLDR, rankValue(local[0])},
		{C.PMIX_TMPDIR, l.Dir},
		{C.PMIX_NSDIR, l.Dir},
		{C.PMIX_TDIR_RMCLEAN, true},
	}
	if l.Oversubscribed { // Open MPI looks only for its presence
		list = append(list, info{nodeOversubscribed, true})
	}
	for node, ranks := range l.ranksOn {
		for localRank, rank := range ranks {
			list = append(list, info{C.PMIX_PROC_INFO_ARRAY, infoList{
				{C.PMIX_RANK, rankValue(rank)},
				{C.PMIX_GLOBAL_RANK, rankValue(rank)},
				{C.PMIX_APPNUM, uint32(l.Apps[rank])},
				{C.PMIX_NODEID, uint32(node)},
				{C.PMIX_HOSTNAME, l.names[node]},
				{C.PMIX_LOCAL_RANK, uint16(localRank)},
				{C.PMIX_NODE_RANK, uint16(localRank)},
			}})
		}
	}
	return list
}

func commaList(ranks []int) string {
	texts := make([]string, len(ranks))
	for i, rank := range ranks {
		texts[i] = strconv.Itoa(rank)
	}
	return strings.Join(texts, ",")
}
