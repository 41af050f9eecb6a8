// Package survey finds out what a node offers to a job: CPUs, devices, backends and a free port.
package survey

import (
	"context"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/place"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/program"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/rankenv"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Surveyor looks at this node. It reserves the ports of its latest survey.
type Surveyor struct {
	reserved []reservation
	// spent says that an attempt has had the first of them.
	spent bool
}

// Spend records that an attempt has begun with the latest survey.
func (v *Surveyor) Spend() { v.spent = true }

// Take surveys the node, once for each attempt. own is the node's environment. Errors carry an exit code.
func (v *Surveyor) Take(ctx context.Context, spec *job.Spec, own job.Strings) (jobplan.Survey, error) {
	s := jobplan.Survey{Role: spec.Torch.Role}
	var err error
	if s.Hostname, err = os.Hostname(); err != nil {
		return s, fmt.Errorf("read the host's name: %w", err)
	}
	if err := surveyPrograms(spec, own, &s); err != nil {
		return s, err
	}
	// The first program's variables decide which devices and plugins the node has.
	environ := rankenv.Base(spec, &job.Program{Env: spec.Programs[0].Env}, &rankenv.Site{Survey: s, Environ: own})
	if err := surveyCPUs(spec, discover.SysrootOf(environ.LookupEnv), &s); err != nil {
		return s, err
	}
	if err := surveyBackends(ctx, spec, environ, &s); err != nil {
		return s, err
	}
	if s.PerNode, err = ranksPerNode(&spec.Layout, &s); err != nil {
		return s, err
	}
	s.MaxRanks, s.Limit = rankLimit()
	if spec.Style != job.StyleMpirun {
		if s.Port, s.NextPort, err = v.masterPorts(&spec.Rendezvous, spec.Failure.WarmRestart); err != nil {
			s.PortError = err.Error()
		}
	}
	return s, nil
}

// surveyPrograms fails if no program can run here. One of several may be meant
// for other nodes, so that is left to [rankenv.Launches].
func surveyPrograms(spec *job.Spec, own job.Strings, s *jobplan.Survey) error {
	if len(spec.Programs) == 0 {
		return job.Usagef("no program to run")
	}
	var failures []error
	for i := range spec.Programs {
		environ := rankenv.Base(spec, &spec.Programs[i], &rankenv.Site{Survey: *s, Environ: own})
		found, err := program.Find(spec, &spec.Programs[i], environ.LookupEnv)
		if err != nil {
			failures = append(failures, err)
		} else if spec.Style == job.StyleTorchrun && spec.Collectives.MPI == job.MPIAuto {
			s.UnwiredMPI = s.UnwiredMPI || found.LinksMPI()
		}
	}
	if len(failures) == len(spec.Programs) {
		return failures[0]
	}
	return nil
}

// surveyCPUs reads only the topology that the layout needs: it takes a file for each core.
func surveyCPUs(spec *job.Spec, root discover.Sysroot, s *jobplan.Survey) error {
	allowed, err := allowedCPUs(root)
	if err != nil {
		return err
	}
	layout := &spec.Layout
	s.CPUs = allowed
	units := []job.Unit{layout.PerUnit}
	if place.ListsCPUs(spec) || layout.CPUSet != nil && spec.Style == job.StyleMpirun {
		s.Cores, units = countedCores(root, allowed), append(units, job.UnitSocket)
	}
	if layout.CPUSet != nil {
		entries, err := place.SetEntries(spec, layout.CPUSet, s)
		if err != nil {
			return job.Usagef("on %s, %w", s.Hostname, err)
		}
		s.CPUs = place.Union(entries)
	}
	if err := checkMemory(root, layout.Memory.Nodes); err != nil {
		return job.Usagef("on %s, %w", s.Hostname, err)
	}
	if place.Binds(layout) {
		units = append(units, layout.MapBy, layout.BindTo, job.UnitNUMA, job.UnitCore)
	} else if layout.NoOversubscribe || place.SlotsAreCores(spec) {
		units = append(units, job.UnitCore)
	}
	for _, unit := range units {
		if isPart(unit) && s.Parts[unit] == nil {
			if s.Parts == nil {
				s.Parts = map[job.Unit][]jobplan.Part{}
			}
			s.Parts[unit] = divideCPUs(root, unit, s.CPUs)
		}
	}
	return nil
}

// isPart reports whether a unit divides a node's CPUs.
func isPart(unit job.Unit) bool {
	return slices.Contains([]job.Unit{job.UnitSocket, job.UnitNUMA, job.UnitL3, job.UnitL2, job.UnitL1, job.UnitCore,
		job.UnitThread}, unit)
}

func ranksPerNode(layout *job.Layout, s *jobplan.Survey) (int, error) {
	units := 1
	switch unit := layout.PerUnit; {
	case isPart(unit):
		units = len(s.Parts[unit])
	case unit == job.UnitAuto && len(s.Devices.List) == 0:
		units = len(s.CPUs)
	case unit == job.UnitAuto || unit == job.UnitDevice:
		if units = len(s.Devices.List); units == 0 {
			return 0, job.Usagef("one rank a device was asked for, but %s shows none (see gorun doctor): give a number",
				s.Hostname)
		}
	}
	return layout.PerNode * units, nil
}

// What an agent needs: two output pipes, a PMI socket, a control socket and a process handle for each rank.
const (
	descriptorsPerRank = 5
	descriptorsSpare   = 32
)

// rankLimit returns how many ranks the agent has the means to run, and what sets that limit.
func rankLimit() (int, string) {
	limit, reason := uint64(job.MaxRanksPerNode), ""
	var files, processes unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &files) == nil {
		if n := max((max(files.Cur, descriptorsSpare)-descriptorsSpare)/descriptorsPerRank, 1); n < limit {
			limit, reason = n, fmt.Sprintf("ulimit -Hn allows %d open files", files.Max)
		}
	}
	if unix.Getrlimit(unix.RLIMIT_NPROC, &processes) == nil && os.Geteuid() != 0 && processes.Cur < limit {
		limit, reason = max(processes.Cur, 1), fmt.Sprintf("ulimit -u allows %d processes", processes.Cur)
	}
	return int(limit), reason
}
