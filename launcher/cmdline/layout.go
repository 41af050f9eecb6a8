package cmdline

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// cpuUnit returns the part of a node that Open MPI or Hydra calls name, or "".
func cpuUnit(name string) job.Unit {
	switch unit := job.Unit(name); unit {
	case job.UnitSocket, job.UnitNUMA, job.UnitL3, job.UnitL2, job.UnitL1, job.UnitCore, job.UnitThread:
		return unit
	case "package":
		return job.UnitSocket
	case "thread":
		return job.UnitThread
	}
	return ""
}

// policyWords splits a value such as ppr:2:socket:PE=4,oversubscribe. The first word may be empty.
func policyWords(value string) []string {
	return strings.Split(strings.ReplaceAll(strings.ToLower(value), ",", ":"), ":")
}

// setPerUnit asks for count ranks on each node, or on each such unit of it.
func (p *parser) setPerUnit(count string, unit job.Unit) error {
	n, err := parseNumber(count, 1, job.MaxRanksPerNode)
	if err != nil {
		return err
	}
	return cmp.Or(assign(p, &p.spec.Layout.PerNode, n), assign(p, &p.spec.Layout.PerUnit, unit))
}

func (p *parser) mapBy(value string) (err error) {
	layout, words := &p.spec.Layout, policyWords(value)
	policy, modifiers := words[0], words[1:]
	switch {
	case policy == "slot":
		err = cmp.Or(assign(p, &layout.MapBy, ""), assign(p, &p.spec.Nodes.InSequence, false))
	case policy == "node":
		err = assign(p, &layout.MapBy, job.UnitNode)
	case cpuUnit(policy) != "":
		err = assign(p, &layout.MapBy, cpuUnit(policy))
	case policy == "ppr":
		if len(modifiers) < 2 || modifiers[1] != "node" && cpuUnit(modifiers[1]) == "" {
			return errors.New("want ppr:N:UNIT, such as ppr:2:node or ppr:1:socket")
		}
		unit := cpuUnit(modifiers[1])
		err = cmp.Or(p.setPerUnit(modifiers[0], unit), assign(p, &layout.MapBy, unit))
		modifiers = modifiers[2:]
	case policy == "seq" || policy == "rankfile":
		modifiers, err = p.mapExactly(policy, value)
	case strings.HasPrefix(policy, "pe-list="):
		modifiers, err = p.mapToList(value)
	case policy != "" || len(modifiers) == 0:
		return errors.New("want slot, node, socket, numa, l3cache, l2cache, l1cache, core, hwthread, ppr:N:UNIT, " +
			"seq, rankfile:file=FILE or pe-list=LIST")
	}
	for _, modifier := range modifiers {
		err = cmp.Or(err, p.modifyLayout(modifier, ""))
	}
	return err
}

func (p *parser) bindTo(value string) error {
	words := policyWords(value)
	unit := cpuUnit(words[0])
	switch policy := words[0]; {
	case policy == string(job.UnitShare):
		unit = job.UnitShare
	case policy == string(job.UnitUser):
		_, list, _ := strings.Cut(value, ":")
		return p.bindToList(job.UnitUser, strings.Split(list, ","), parseUserEntry)
	case policy == "cpu-list" && slices.Contains(words, "ordered"):
		unit, words = job.UnitOrdered, slices.DeleteFunc(words, func(word string) bool { return word == "ordered" })
	case policy == "cpu-list": // --cpu-list binds the ranks to all of its CPUs
	case unit == "" && policy != "none" && policy != "board":
		return errors.New("want none, socket, numa, l3cache, l2cache, l1cache, core, hwthread, exclusive, " +
			"user:LIST or cpu-list:ordered")
	}
	err := assign(p, &p.spec.Layout.BindTo, unit)
	for _, modifier := range words[1:] {
		err = cmp.Or(err, p.modifyLayout(modifier, unit))
	}
	return err
}

// modifyLayout applies a word that follows a unit in --map-by, or the unit boundTo in --bind-to.
func (p *parser) modifyLayout(modifier string, boundTo job.Unit) error {
	const mostCPUs = 8192
	layout := &p.spec.Layout
	count, isCount := strings.CutPrefix(modifier, "pe=")
	switch {
	case isCount:
		return assignNumber(p, &layout.CPUsPerRank, count, 1, mostCPUs)
	// Hydra's core:4
	case strings.Trim(modifier, "0123456789") == "" && (boundTo == job.UnitCore || boundTo == job.UnitThread):
		return cmp.Or(assignNumber(p, &layout.CPUsPerRank, modifier, 1, mostCPUs),
			assign(p, &layout.HardwareThreads, boundTo == job.UnitThread))
	case modifier == "oversubscribe" || modifier == "nooversubscribe":
		return assign(p, &layout.NoOversubscribe, modifier == "nooversubscribe")
	case modifier == "hwtcpus" || modifier == "corecpus":
		return assign(p, &layout.HardwareThreads, modifier == "hwtcpus")
	case modifier == "nolocal":
		return assign(p, &p.spec.Nodes.NoLocal, true)
	case modifier == "report" || modifier == "display":
		layout.ReportBindings = true
	case modifier != "overload-allowed" && modifier != "if-supported" && modifier != "inherit" &&
		modifier != "noinherit":
		return fmt.Errorf("the modifier %q is not supported: use PE=N, oversubscribe, nooversubscribe or hwtcpus",
			modifier)
	}
	return nil
}

func (p *parser) rankBy(value string) error {
	switch policy := job.Unit(strings.ToLower(value)); policy {
	case job.UnitSlot, job.UnitNode:
		return assign(p, &p.spec.Layout.RankBy, policy)
	case job.UnitCore, job.UnitThread, "fill":
		return assign(p, &p.spec.Layout.RankBy, job.UnitCore)
	}
	return errors.New("want slot, node, core, hwthread or fill")
}
