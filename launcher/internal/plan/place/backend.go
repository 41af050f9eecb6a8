package place

import (
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// HostBackend is built into every program, and needs no device.
const HostBackend = "shm"

// chooseBackend checks the backend that was asked for. Under auto it ranks those that fit.
func chooseBackend(spec *job.Spec, nodes []jobplan.Node, p *jobplan.Plan) error {
	c := &spec.Collectives
	if p.Backend = c.Backend; c.Backend != job.BackendAuto {
		if len(nodes[0].Survey.Backends) == 0 { // it runs in the rank, and has described nothing
			return nil
		}
		if misfit := misfit(c.Backend, c.ShareDevices, nodes, p); misfit != "" {
			return job.Usagef("backend %s", misfit)
		}
		return nil
	}
	var fitting []string
	for _, node := range nodes {
		for _, b := range node.Survey.Backends {
			if misfit := misfit(b.Name, c.ShareDevices, nodes, p); misfit == "" {
				fitting = append(fitting, b.Name)
			} else if p.Unused == "" {
				p.Unused = misfit
			}
		}
		if len(node.Survey.Backends) > 0 {
			break
		}
	}
	if len(fitting) > 0 {
		p.Backend, p.Fallbacks, p.Unused = fitting[0], append(fitting[1:], HostBackend), ""
		return nil
	}
	p.Backend = HostBackend
	if found := nodes[0].Survey.Devices; p.Unused == "" && len(found.List) > 0 {
		p.Unused = fmt.Sprintf("no plugin for %s devices is installed (see gorun doctor)", found.Vendor)
	}
	return nil
}

// misfit says why a backend cannot serve the placed ranks, or returns "".
func misfit(name string, share bool, nodes []jobplan.Node, p *jobplan.Plan) string {
	for i, placed := range p.Nodes {
		b := backendNamed(name, &nodes[i].Survey)
		switch {
		case b == nil:
			return fmt.Sprintf("%s has no plugin or no device on %s", name, placed.Name)
		case b.SingleNode && len(p.Nodes) > 1:
			return fmt.Sprintf("%s works within one node, and this job has %d: choose another --backend", name,
				len(p.Nodes))
		case len(b.Devices.List) == 0 || len(placed.Ranks) <= len(b.Devices.List) || share && b.SharesDevices:
			continue
		}
		remedy := "run fewer ranks"
		if b.SharesDevices {
			remedy += ", or add --share-devices"
		}
		return fmt.Sprintf("%s needs a device for each of the %d ranks on %s, which shows %d: %s", name,
			len(placed.Ranks), placed.Name, len(b.Devices.List), remedy)
	}
	return ""
}

func backendNamed(name string, s *jobplan.Survey) *jobplan.Backend {
	if i := slices.IndexFunc(s.Backends, func(b jobplan.Backend) bool { return b.Name == name }); i >= 0 {
		return &s.Backends[i]
	}
	return nil
}

// Devices returns the devices that a node's ranks are spread over.
func Devices(backend string, s *jobplan.Survey) jobplan.Devices {
	if b := backendNamed(backend, s); b != nil && len(b.Devices.List) > 0 {
		return b.Devices
	}
	return s.Devices
}
