package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/place"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// A rank file, --map-by seq and the hosts of single programs pin each rank to a host. That is settled here, before
// any agent starts, so that a host without ranks gets none. The plan then follows the hosts' mentions.

// pins is what a job says of the hosts of single ranks and programs.
type pins struct {
	ranks map[int]hostfile.RankLine
	// lists holds each program's own hosts, or nil.
	lists [][]job.Host
	// named lists the hosts that those name, and source the flag. complete says that the job needs no others.
	named    []job.Host
	source   string
	complete bool
	// keys remembers the answers of key.
	keys map[string]string
}

func readPins(spec *job.Spec) (*pins, error) {
	p := &pins{lists: make([][]job.Host, len(spec.Programs)), source: "-H", keys: map[string]string{}}
	p.complete = len(spec.Programs) > 0
	for i, program := range spec.Programs {
		if program.Hosts == nil && program.HostFile == "" {
			p.complete = false
			continue
		}
		own := Choice{Spec: *spec}
		own.Spec.Nodes.Hosts, own.Spec.Nodes.HostFile = program.Hosts, cmp.Or(program.HostFile, spec.Nodes.HostFile)
		if err := own.useNamedHosts(); err != nil {
			return nil, err
		}
		p.lists[i], p.named, p.source = own.Hosts, append(p.named, own.Hosts...), own.Source
	}
	switch {
	case spec.Nodes.RankFile == "":
		return p, nil
	case p.named != nil:
		return nil, errors.New("the rank file places every rank, so a program cannot have hosts of its own: " +
			"drop one of them")
	}
	return p, p.readRankFile(spec.Nodes.RankFile)
}

func (p *pins) readRankFile(path string) (err error) {
	if p.ranks, err = hostfile.ReadRankFile(path); err != nil {
		return err
	}
	p.source, p.complete = "--rankfile", true
	seen, checked := map[string]bool{}, map[string]bool{"": true}
	for _, rank := range slices.Sorted(maps.Keys(p.ranks)) {
		line := p.ranks[rank]
		if list := line.Slot.List; !checked[list] {
			if err := place.CheckSlotList(list); err != nil {
				return fmt.Errorf("%s:%d: slot=%.60s: %w", path, line.Slot.Line, list, err)
			}
			checked[list] = true
		}
		if name := line.Host.Name; name == "" {
			p.complete = false
		} else if !seen[name] {
			if seen[name], p.named = true, append(p.named, line.Host); len(p.named) > hostfile.MaxHosts {
				return fmt.Errorf("%s:%d: more than %d hosts", path, line.Slot.Line, hostfile.MaxHosts)
			}
		}
	}
	return nil
}

// key is the same for all names of a host.
func (p *pins) key(h job.Host) string {
	key, known := p.keys[h.Name]
	if !known {
		if h.Name != "" && !nodeset.IsLocal(job.Host{Name: h.Name}) {
			key = strings.ToLower(h.Name)
		}
		p.keys[h.Name] = key
	}
	return key
}

func (p *pins) index(hosts []job.Host) map[string]int {
	index := map[string]int{}
	for i, h := range slices.Backward(hosts) {
		index[p.key(h)] = i
	}
	return index
}

// settle turns the hosts that are on offer into the job's.
func (c *Choice) settle(p *pins) error {
	nodes := &c.Spec.Nodes
	pinned := p.ranks != nil || p.named != nil || nodes.InSequence
	if c.Mode == ModeRendezvous && (pinned || nodes.NoLocal || nodes.Exclude != nil || nodes.Count > 0) {
		return fmt.Errorf("the nodes meet by %s, so gorun cannot choose among them: "+
			"start a single gorun, which starts the others", c.Source)
	}
	offered := c.Hosts
	if p.named != nil && c.Source == "" && p.ranks == nil { // as in Open MPI, the programs' hosts are then all
		offered = nil
	}
	if p.named != nil && (p.ranks == nil || nodes.Hosts == nil && nodes.HostFile == "") {
		c.addHosts(p, offered)
	}
	if err := c.leaveOut(p); err != nil {
		return err
	}
	if err := c.keepSpares(); err != nil {
		return err
	}
	if err := c.keepCount(); err != nil || !pinned {
		return err
	}
	hostOf, err := c.hostOfEachRank(p, offered)
	if err == nil {
		c.pin(hostOf)
	}
	return err
}

// addHosts makes the job's hosts those on offer and those that the pins name.
func (c *Choice) addHosts(p *pins, offered []job.Host) {
	hosts, index := slices.Clone(offered), p.index(offered)
	for _, h := range p.named {
		if i, found := index[p.key(h)]; !found {
			index[p.key(h)], hosts = len(hosts), append(hosts, h)
		} else if i >= len(offered) {
			hosts[i].Slots = max(hosts[i].Slots, h.Slots)
		}
	}
	if len(hosts) > len(offered) {
		hosts[0].Name = cmp.Or(hosts[0].Name, "localhost")
		c.useHosts(p.source, hosts)
	}
}

// leaveOut applies --nolocal and --exclude.
func (c *Choice) leaveOut(p *pins) error {
	nodes := &c.Spec.Nodes
	if !nodes.NoLocal && nodes.Exclude == nil {
		return nil
	}
	unwanted := map[string]bool{"": nodes.NoLocal}
	for _, name := range nodes.Exclude {
		unwanted[p.key(job.Host{Name: name})] = true
	}
	c.Hosts = slices.DeleteFunc(slices.Clone(c.Hosts), func(h job.Host) bool { return unwanted[p.key(h)] })
	if len(c.Hosts) == 0 {
		return errors.New("--nolocal or --exclude leaves no host for the ranks: name others with -H or --hostfile")
	}
	return nil
}

// hostOfEachRank returns indexes of c.Hosts, and gives each program its number of ranks.
func (c *Choice) hostOfEachRank(p *pins, offered []job.Host) ([]int, error) {
	c.Spec.Programs = slices.Clone(c.Spec.Programs)
	if p.ranks != nil {
		return c.followRankFile(p, offered)
	}
	var hostOf []int
	index, used, shared := p.index(c.Hosts), make([]int, len(c.Hosts)), sequenceOf(c.Hosts)
	for i := range c.Spec.Programs {
		program, list := &c.Spec.Programs[i], p.lists[i]
		if list == nil {
			list = c.Hosts
		}
		var places []int // in c.Hosts
		list = slices.DeleteFunc(slices.Clone(list), func(h job.Host) bool {
			place, found := index[p.key(h)]
			if found {
				places = append(places, place)
			}
			return !found
		})
		var own []int // in list
		var err error
		switch {
		case len(list) == 0:
			err = errors.New("all of its hosts are spares or left out: give it another")
		case c.Spec.Nodes.InSequence && p.lists[i] == nil:
			own, err = takeEntries(shared, program.Ranks)
			shared = shared[len(own):]
		case c.Spec.Nodes.InSequence:
			own, err = takeEntries(sequenceOf(list), program.Ranks)
		default:
			if p.lists[i] == nil && c.Spec.Style != job.StyleMpirun {
				program.Ranks = max(program.Ranks, 1)
			}
			own, err = deal(&c.Spec.Layout, list, program.Ranks, func(j int) int { return used[places[j]] })
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", program.Args[0], err)
		}
		if program.Ranks = len(own); len(hostOf)+len(own) > job.MaxRanks {
			return nil, errTooManyRanks
		}
		for _, j := range own {
			hostOf = append(hostOf, places[j])
			used[places[j]]++
		}
	}
	return hostOf, nil
}

// followRankFile counts relative hosts among those on offer, before any was left out.
func (c *Choice) followRankFile(p *pins, offered []job.Host) ([]int, error) {
	path, size := c.Spec.Nodes.RankFile, 0
	for i := range c.Spec.Programs {
		program := &c.Spec.Programs[i]
		if program.Ranks == 0 && len(c.Spec.Programs) > 1 {
			return nil, fmt.Errorf("%s needs -np: the rank file does not say which ranks are its own", program.Args[0])
		}
		program.Ranks = cmp.Or(program.Ranks, len(p.ranks))
		size += program.Ranks
	}
	var hostOf []int
	var slots []job.RankSlot
	index := p.index(c.Hosts)
	for rank := range size {
		line, found := p.ranks[rank]
		switch {
		case !found:
			return nil, fmt.Errorf("%s has no line for rank %d: ranks count from 0, and each needs one", path, rank)
		case line.Host.Name != "":
		case line.Relative >= len(offered):
			return nil, fmt.Errorf("%s:%d: +n%d is beyond the job's hosts, which end at +n%d: "+
				"name more with -H or --hostfile", path, line.Slot.Line, line.Relative, len(offered)-1)
		default:
			line.Host = offered[line.Relative]
		}
		i, found := index[p.key(line.Host)]
		if !found {
			return nil, fmt.Errorf("%s:%d: %s is not among the job's hosts, or is a spare or left out: "+
				"add it to them, or choose another", path, line.Slot.Line, cmp.Or(line.Host.Name, "this host"))
		}
		hostOf, slots = append(hostOf, i), append(slots, line.Slot)
	}
	c.Spec.Layout.RankSlots = slots
	return hostOf, nil
}

// pin keeps the hosts that have ranks, in the order of their first, with a mention for each run of ranks.
func (c *Choice) pin(hostOf []int) {
	var hosts []job.Host
	places := map[int]int{}
	for rank, i := range hostOf {
		if _, known := places[i]; !known {
			places[i], hosts = len(hosts), append(hosts, c.Hosts[i])
			hosts[places[i]].Mentions = nil
		}
		h := &hosts[places[i]]
		if rank == 0 || hostOf[rank-1] != i {
			h.Mentions = append(h.Mentions, job.Mention{Position: rank})
		}
		h.Mentions[len(h.Mentions)-1].Slots++
	}
	c.Hosts, c.pool, c.Spec.Nodes.Dialect = hosts, nil, job.DialectExact
}
