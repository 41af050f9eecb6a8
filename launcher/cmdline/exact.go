package cmdline

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// exactFlags name hosts, CPUs and memory, where other flags give a rule.
func (p *parser) exactFlags() []flag {
	return []flag{
		{topic: topicHosts, names: "--rankfile -rf", args: "FILE", peers: openMPI, set: one(p.setRankFile),
			help: "file that gives each rank its host and cores, in lines such as rank 0=node1 slot=0-3"},
		{topic: topicHosts, names: "--nolocal -skip-launch-node", peers: openMPI | hydra,
			help: "run no rank on the host on which gorun was started",
			set:  p.turnOn(&p.spec.Nodes.NoLocal)},
		{topic: topicBinding, names: "--membind", args: "POLICY", peers: hydra, set: one(p.setMemory),
			suggestions: []string{"firsttouch", "bind:", "interleave:", "none"},
			help:        "the NUMA nodes of the ranks' memory: firsttouch, bind:LIST, interleave:LIST or none"},
	}
}

func (p *parser) setRankFile(path string) error {
	return cmp.Or(checkText(path), assign(p, &p.spec.Nodes.RankFile, path), assign(p, &p.spec.Layout.MapBy, ""),
		assign(p, &p.spec.Nodes.InSequence, false))
}

// mapExactly applies the policies rankfile and seq of --map-by, and returns the modifiers that follow them.
// A file's name ends at a colon, as it does for Open MPI.
func (p *parser) mapExactly(policy, value string) (modifiers []string, err error) {
	var path string
	for _, word := range strings.Split(value, ":")[1:] {
		if key, name, _ := strings.Cut(word, "="); strings.EqualFold(key, "file") {
			path = name
		} else {
			modifiers = append(modifiers, policyWords(word)...)
		}
	}
	switch {
	case policy != "seq" && path == "":
		return nil, errors.New("want rankfile:file=FILE")
	case policy != "seq":
		return modifiers, p.setRankFile(path)
	case path != "":
		err = p.setHostFile(path)
	}
	return modifiers, cmp.Or(err, assign(p, &p.spec.Nodes.InSequence, true), assign(p, &p.spec.Layout.MapBy, ""))
}

// mapToList applies Open MPI 5's --map-by pe-list=LIST, and returns the modifiers that follow it.
func (p *parser) mapToList(value string) (modifiers []string, err error) {
	list, rest, more := strings.Cut(strings.ToLower(value)[len("pe-list="):], ":")
	if more {
		modifiers = policyWords(rest)
	}
	if i := slices.Index(modifiers, "ordered"); i >= 0 {
		modifiers, err = slices.Delete(modifiers, i, i+1), assign(p, &p.spec.Layout.BindTo, job.UnitOrdered)
	}
	return modifiers, cmp.Or(err, p.setCPUSet(list))
}

func (p *parser) setHostFile(path string) error {
	p.typed[p.flagNamed("--hostfile")] = true
	return cmp.Or(checkText(path), assign(p, &p.scope().HostFile, path))
}

// setCPUSet keeps the order in which the CPUs are listed.
func (p *parser) setCPUSet(list string) error {
	var cpus []int
	var listed [textio.MaxCPUs]bool
	for item := range strings.SplitSeq(list, ",") {
		some, err := textio.ParseCPUList(item)
		if err != nil {
			return err
		}
		for _, cpu := range some {
			if !listed[cpu] {
				listed[cpu], cpus = true, append(cpus, cpu)
			}
		}
	}
	if p.source.precedence < byFlag { // variables are read after the first -np
		return assign(p, &p.common.CPUSet, cpus)
	}
	return assign(p, &p.scope().CPUSet, cpus)
}

// bindToList gives a node's ranks the CPUs of a list's entries in turn.
func (p *parser) bindToList(unit job.Unit, entries []string, parse func(entry string) ([]int, error)) error {
	if len(entries) > job.MaxRanksPerNode {
		return fmt.Errorf("the list has more entries than a node can have ranks (%d)", job.MaxRanksPerNode)
	}
	var list [][]int
	for _, entry := range entries {
		cpus, err := parse(entry)
		if err != nil {
			return err
		}
		list = append(list, cpus)
	}
	return cmp.Or(assign(p, &p.spec.Layout.BindTo, unit), assign(p, &p.spec.Layout.CPUList, list))
}

// parseUserEntry reads an entry of Hydra's user:0+2,1+3.
func parseUserEntry(entry string) ([]int, error) {
	cpus, err := textio.ParseCPUList(strings.ReplaceAll(entry, "+", ","))
	if err != nil {
		err = fmt.Errorf("want CPU numbers below %d for each rank, such as user:0+2,1+3", textio.MaxCPUs)
	}
	return cpus, err
}

func (p *parser) setMemory(value string) error {
	name, list, hasList := strings.Cut(strings.ToLower(value), ":")
	memory := job.Memory{Policy: job.MemoryPolicy(name)}
	var err error
	switch {
	case name == "none" && !hasList:
		memory.Policy = ""
	case memory.Policy == job.MemoryLocal && !hasList:
	case memory.Policy == job.MemoryBind || memory.Policy == job.MemoryInterleave:
		if memory.Nodes, err = textio.ParseCPUList(list); err != nil {
			return fmt.Errorf("want the numbers of NUMA nodes, such as %s:0,1", name)
		}
	case name == "nexttouch":
		return errors.New("this policy does not exist on Linux: use firsttouch")
	default:
		return errors.New("want firsttouch, bind:LIST, interleave:LIST or none")
	}
	return assign(p, &p.spec.Layout.Memory, memory)
}

// first returns what was said before the first program of a setting that the job has once, unless its programs differ.
func first[T any](p *parser, field func(*section) *T) (T, error) {
	own, common := field(p.finished[0]), field(p.common)
	if !p.isGiven(own) {
		return *common, nil
	}
	if p.isGiven(common) && !p.inAppFile {
		p.source = p.decisions[own].source
		if _, err := p.decide(common, *own); err != nil {
			return *own, job.Usagef("%s: %w", p.source.text, err)
		}
	}
	return *own, nil
}

// finishHostLists gives the first program's hosts to the job, unless a later one has others.
func (p *parser) finishHostLists() error {
	spec, later := &p.spec, p.finished[1:]
	file, err := first(p, func(s *section) *string { return &s.HostFile })
	if err != nil {
		return err
	}
	if !p.inAppFile {
		p.finished[0].hosts, p.common.hosts = slices.Concat(p.common.hosts, p.finished[0].hosts), nil
	}
	files, lists := []string{file}, 0
	for _, s := range later {
		if files = append(files, s.HostFile); s.hosts != nil {
			lists++
		}
	}
	// A lone file is the job's if every -H picks from it.
	distinct := slices.Compact(slices.DeleteFunc(slices.Clone(files), func(name string) bool { return name == "" }))
	firstHasList := p.finished[0].hosts != nil
	if len(distinct) == 1 && (lists == 0 && (file != "" || !firstHasList) || lists == len(later) && firstHasList) {
		spec.Nodes.HostFile, files, distinct = distinct[0], make([]string, len(files)), nil
	}
	if lists == 0 && len(distinct) == 0 {
		p.common.hosts, p.finished[0].hosts = slices.Concat(p.common.hosts, p.finished[0].hosts), nil
	}
	if spec.Nodes.Hosts, err = parseHosts(p.common.hosts); err != nil {
		return err
	}
	for i, own := range p.finished {
		spec.Programs[i].HostFile = files[i]
		if spec.Programs[i].Hosts, err = parseHosts(own.hosts); err != nil {
			return err
		}
	}
	return nil
}

func parseHosts(lists []string) ([]job.Host, error) {
	if lists == nil {
		return nil, nil
	}
	hosts, err := hostfile.ParseList(lists...)
	if err != nil {
		return nil, job.Usagef("%w", err)
	}
	return hosts, nil
}

// finishCPUSets gives the first program's set to the job, unless a later one has another or the order counts.
func (p *parser) finishCPUSets() error {
	spec, layout := &p.spec, &p.spec.Layout
	set, err := first(p, func(s *section) *[]int { return &s.CPUSet })
	if err != nil {
		return err
	}
	differ := slices.ContainsFunc(p.finished[1:], func(s *section) bool {
		return s.CPUSet != nil && !slices.Equal(s.CPUSet, set)
	})
	ordered := layout.BindTo == job.UnitOrdered
	for i := range spec.Programs {
		switch program := &spec.Programs[i]; {
		case !differ && !ordered:
			program.CPUSet, layout.CPUSet = nil, slices.Sorted(slices.Values(set))
		case program.CPUSet != nil:
		case p.common.CPUSet != nil || differ && !ordered:
			program.CPUSet = p.common.CPUSet
		case set != nil:
			program.CPUSet = set
		default:
			return job.Usagef("%s needs the list: give it with --cpu-list", p.decisions[&layout.BindTo].text)
		}
	}
	return nil
}
