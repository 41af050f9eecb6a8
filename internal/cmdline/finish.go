package cmdline

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/job"
)

// finish settles what depends on several flags.
func (p *parser) finish() error {
	spec := &p.spec
	spec.Style = p.style()
	if spec.Rendezvous.Standalone {
		if spec.Rendezvous.MinNodes > 1 {
			return job.Usagef("--standalone means this node alone, but --nnodes asks for %d: drop one of them", spec.Rendezvous.MinNodes)
		}
		spec.Rendezvous = job.Rendezvous{Standalone: true, NodeRank: -1}
	}
	if r := spec.Rendezvous; r.Backend != "c10d" && r.NodeRank >= max(r.MaxNodes, 1) {
		return job.Usagef("--node-rank %d needs --nnodes %d or more: nodes are numbered from 0", r.NodeRank, r.NodeRank+1)
	}
	if err := p.finishHosts(); err != nil {
		return err
	}
	return p.finishLayout()
}

func (p *parser) finishHosts() error {
	spec := &p.spec
	switch named := p.namesHosts(); {
	case named && spec.Style == job.StyleTorchrun:
		return job.Usagef("torchrun starts nothing on other hosts: call gorun by its own name for -H and --hostfile")
	case named && (spec.Rendezvous.MaxNodes > 1 || spec.Rendezvous.Standalone):
		return job.Usagef("-H and --hostfile have gorun start the nodes, which --nnodes and --standalone rule out: use one or the other")
	case !named:
		spec.Nodes.HostFile = p.defaultHostFile
	}
	spec.Nodes.Hosts = slices.Concat(p.common.hosts, p.hostsOf[0])
	if len(slices.Concat(p.hostsOf[1:]...)) == 0 {
		return nil
	}
	// Programs take consecutive ranks and hosts are filled in order, so a host
	// for each program is a list of hosts with those programs' ranks as slots.
	p.hostsOf[0], spec.Nodes.Hosts = spec.Nodes.Hosts, nil
	var order []string
	slots := map[string]int{}
	for i, hosts := range p.hostsOf {
		host, _, _ := strings.Cut(strings.Join(hosts, ","), ":")
		if len(hosts) != 1 || strings.ContainsAny(hosts[0], ",[") || slots[host] > 0 && host != order[len(order)-1] {
			return job.Usagef("-H for single programs needs one host for each, with those of one host side by side: " +
				"otherwise give one -H with slots, such as a:1,b:4, before the first -np")
		}
		if slots[host] == 0 {
			order = append(order, host)
		}
		slots[host] += max(spec.Programs[i].Ranks, 1)
	}
	for _, host := range order {
		spec.Nodes.Hosts = append(spec.Nodes.Hosts, fmt.Sprintf("%s:%d", host, slots[host]))
	}
	return nil
}

func (p *parser) finishLayout() error {
	spec, layout := &p.spec, &p.spec.Layout
	total := 0
	for _, program := range spec.Programs {
		if total += program.Ranks; program.Ranks == 0 && len(spec.Programs) > 1 && layout.PerNode > 0 {
			return job.Usagef("%s needs -np: the ranks a node are those of all the job's programs", program.Args[0])
		}
	}
	if total > job.MaxRanks {
		return job.Usagef("%d ranks are too many: the limit is %d", total, job.MaxRanks)
	}
	if total > 0 && p.perNodeIsDefault && spec.Rendezvous.MaxNodes <= 1 {
		layout.PerNode, layout.PerUnit = 0, ""
	}
	if total == 0 && spec.Style == job.StyleTorchrun {
		layout.PerNode = cmp.Or(layout.PerNode, 1)
	}
	// To map ranks to sockets or cores is to ask for binding, as it is to Open MPI.
	if !p.bindingGiven && layout.MapBy != job.UnitNode && layout.CPUsPerRank == 0 {
		layout.BindTo = layout.MapBy
	}
	if p.bindingGiven && layout.BindTo == "" && layout.CPUsPerRank > 0 {
		return job.Usagef("a number of CPUs for each rank asks for binding, which --bind-to none rules out: drop one of them")
	}
	return nil
}
