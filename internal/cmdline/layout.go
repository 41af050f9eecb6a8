package cmdline

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gorun-hpc/gorun/internal/job"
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
func (p *parser) setPerUnit(count string, unit job.Unit) (err error) {
	p.spec.Layout.PerUnit, p.perNodeIsDefault = unit, false
	p.spec.Layout.PerNode, err = parseNumber(count, 1, job.MaxRanksPerNode)
	return err
}

func (p *parser) mapBy(value string) error {
	layout, words := &p.spec.Layout, policyWords(value)
	policy, modifiers := words[0], words[1:]
	switch {
	case policy == "slot":
		layout.MapBy = ""
	case policy == "node":
		layout.MapBy = job.UnitNode
	case cpuUnit(policy) != "":
		layout.MapBy = cpuUnit(policy)
	case policy == "ppr":
		if len(modifiers) < 2 || modifiers[1] != "node" && cpuUnit(modifiers[1]) == "" {
			return errors.New("want ppr:N:UNIT, such as ppr:2:node or ppr:1:socket")
		}
		layout.MapBy = cpuUnit(modifiers[1])
		if err := p.setPerUnit(modifiers[0], layout.MapBy); err != nil {
			return err
		}
		modifiers = modifiers[2:]
	case policy != "" || len(modifiers) == 0:
		return errors.New("want slot, node, socket, numa, l3cache, l2cache, l1cache, core, hwthread or ppr:N:UNIT")
	}
	for _, modifier := range modifiers {
		if err := p.modifyLayout(modifier, layout.MapBy); err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) bindTo(value string) error {
	layout, words := &p.spec.Layout, policyWords(value)
	switch policy := words[0]; {
	case policy == "none" || policy == "board":
		layout.BindTo = ""
	case policy == string(job.UnitShare):
		layout.BindTo = job.UnitShare
	case cpuUnit(policy) != "":
		layout.BindTo = cpuUnit(policy)
	default:
		return errors.New("want none, socket, numa, l3cache, l2cache, l1cache, core, hwthread or exclusive; --cpu-set takes a list of CPUs")
	}
	p.bindingGiven = true
	for _, modifier := range words[1:] {
		if err := p.modifyLayout(modifier, layout.BindTo); err != nil {
			return err
		}
	}
	return nil
}

// modifyLayout applies a word that follows a unit in --map-by or --bind-to.
func (p *parser) modifyLayout(modifier string, unit job.Unit) (err error) {
	const mostCPUs = 8192
	layout := &p.spec.Layout
	count, isCount := strings.CutPrefix(modifier, "pe=")
	switch {
	case isCount:
		layout.CPUsPerRank, err = parseNumber(count, 1, mostCPUs)
	case strings.Trim(modifier, "0123456789") == "" && (unit == job.UnitCore || unit == job.UnitThread): // Hydra's core:4
		layout.CPUsPerRank, err = parseNumber(modifier, 1, mostCPUs)
		layout.HardwareThreads = unit == job.UnitThread
	case modifier == "oversubscribe" || modifier == "nooversubscribe":
		layout.NoOversubscribe = modifier == "nooversubscribe"
	case modifier == "hwtcpus" || modifier == "corecpus":
		layout.HardwareThreads = modifier == "hwtcpus"
	case modifier == "report" || modifier == "display":
		layout.ReportBindings = true
	case modifier != "overload-allowed" && modifier != "if-supported" && modifier != "inherit" && modifier != "noinherit":
		err = fmt.Errorf("the modifier %q is not supported: use PE=N, oversubscribe, nooversubscribe or hwtcpus", modifier)
	}
	return err
}

func (p *parser) rankBy(value string) error {
	switch policy := strings.ToLower(value); policy {
	case "slot", "core", "hwthread", "fill", "node":
		p.spec.Layout.RankByNode = policy == "node"
		return nil
	}
	return errors.New("want slot or node: within a node, ranks are numbered as --map-by deals them")
}
