package hostfile

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tool"
	"github.com/gorun-hpc/gorun/launcher/internal/textfile"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Allocation is the nodes that a scheduler has given to a job.
type Allocation struct {
	// Scheduler has the name that Hydra's -rmk gives it.
	Scheduler string
	// Variable is the one that led to the hosts.
	Variable string
	Hosts    []Host
}

// noScheduler is the name by which Hydra's -rmk rules out all allocations.
const noScheduler = "user"

// source is a variable that shows an allocation, with the way from its value to the hosts.
type source struct {
	scheduler, variable string
	read                func(value string) ([]Host, error)
}

// sources lists them by precedence. Flux is first, as it also runs inside the
// others' jobs. Under ALPS, the host file of PBS names service nodes.
func sources(environ job.Strings) []source {
	slurm := func(string) ([]Host, error) { return SlurmJob(environ.Getenv) }
	lsf := func(read func(string) ([]Host, error)) func(string) ([]Host, error) {
		return func(value string) ([]Host, error) {
			found, err := read(value)
			// Under IBM's Cluster System Management, the list begins with the launch node, which jobs share.
			if environ.Getenv("CSM_ALLOCATION_ID") != "" && len(found) > 1 && found[0].Slots == 1 {
				found = found[1:]
			}
			return found, err
		}
	}
	return []source{
		{"flux", "FLUX_URI", func(string) ([]Host, error) { return fluxInstance(environ) }},
		{"slurm", "SLURM_JOB_NODELIST", slurm},
		{"slurm", "SLURM_NODELIST", slurm},
		{"slurm", "SLURM_JOB_NODELIST_HET_GROUP_0", slurm},
		{"alps", "BASIL_RESERVATION_ID", refuseALPS},
		{"alps", "OMPI_ALPS_RESID", refuseALPS},
		{"ll", "LOADL_HOSTFILE", ReadFile},
		{"ll", "LOADL_PROCESSOR_LIST", parseNames},
		{"lsf", "LSB_MCPU_HOSTS", lsf(parsePairs)},
		{"lsf", "LSB_DJOB_HOSTFILE", lsf(ReadFile)},
		{"lsf", "LSB_HOSTS", lsf(parseNames)},
		{"sge", "PE_HOSTFILE", readGridEngine},
		{"pbs", "PBS_NODEFILE", ReadFile},
		{"cobalt", "COBALT_NODEFILE", ReadFile},
	}
}

// Allocated returns the allocation that this process is in, without hosts if there
// is none. A scheduler's name, if given, rules out the others and must have one.
func Allocated(environ job.Strings, scheduler string) (Allocation, error) {
	var known, unset []string
	for _, s := range sources(environ) {
		known = append(known, s.scheduler)
		if scheduler != "" && scheduler != s.scheduler {
			continue
		}
		value := strings.TrimSpace(environ.Getenv(s.variable))
		if value == "" {
			unset = append(unset, s.variable)
		} else if found, err := s.read(value); err != nil {
			return Allocation{}, fmt.Errorf("%s: %w", s.variable, err)
		} else if len(found) > 0 {
			return Allocation{s.scheduler, s.variable, found}, nil
		}
	}
	switch {
	case scheduler == "" || scheduler == noScheduler:
		return Allocation{}, nil
	case !slices.Contains(known, scheduler):
		return Allocation{}, fmt.Errorf("-rmk (or HYDRA_RMK) is %s: want %s or %s",
			quote(scheduler), strings.Join(slices.Compact(known), ", "), noScheduler)
	}
	reason := ""
	if len(unset) > 0 {
		reason = " (" + unset[0] + " is not set)"
	}
	return Allocation{}, fmt.Errorf("-rmk (or HYDRA_RMK) is %s, but this is no job of that scheduler%s: "+
		"run the command inside one, or leave the setting out", scheduler, reason)
}

func parseNames(list string) ([]Host, error) { return ParseList(list) }

func refuseALPS(string) ([]Host, error) {
	return nil, errors.New("gorun cannot reach the nodes of an ALPS reservation: " +
		"start one gorun a node with aprun -N 1 and --nnodes, or stay on this node with -H localhost")
}

// readGridEngine reads lines of host, slots, queue and processor range. A host has a line for each of its queues.
func readGridEngine(path string) ([]Host, error) {
	lines, err := textfile.Lines(path, MaxFileSize)
	if err != nil {
		return nil, err
	}
	for i, line := range lines {
		fields := strings.Fields(line)
		lines[i] = strings.Join(fields[:min(len(fields), 2)], " ")
	}
	return parseLines(path, lines)
}

// fluxInstance returns the nodes of the user's own Flux instance, as flux batch and flux alloc make one.
// The system's instance is no allocation, and a task of flux run has no claim to its instance's nodes.
func fluxInstance(environ job.Strings) ([]Host, error) {
	if environ.Getenv("FLUX_JOB_ID") != "" {
		if count, _ := strconv.Atoi(environ.Getenv("FLUX_JOB_NNODES")); count > 1 {
			return nil, fmt.Errorf("this is a task of a Flux job on %d nodes, "+
				"and each copy of gorun would be a job of its own: call gorun from flux batch or flux alloc, "+
				"or give it --nnodes (-H localhost keeps the copies apart)", count)
		}
		return []Host{{Name: "localhost"}}, nil
	}
	owner, err := fluxAttribute(environ, "security.owner")
	if err != nil || owner != strconv.Itoa(os.Getuid()) {
		return nil, err
	}
	list, err := fluxAttribute(environ, "hostlist")
	if err != nil {
		return nil, err
	}
	names, err := Expand(list)
	var found []Host
	for _, name := range slices.Compact(names) { // a node with several brokers is repeated
		found = append(found, Host{Name: name})
	}
	return found, err
}

func fluxAttribute(environ job.Strings, name string) (string, error) {
	value, err := tool.Output(environ, "flux", "getattr", name)
	if err != nil {
		err = fmt.Errorf("flux getattr %s: %w: name the hosts with -H, or stay on this node with -H localhost", name,
			err)
	}
	return value, err
}

// parsePairs reads LSF's "a 4 b 4".
func parsePairs(text string) ([]Host, error) {
	fields := strings.Fields(text)
	if len(fields)%2 != 0 {
		return nil, fmt.Errorf("%s is not pairs of host and slot count", quote(text))
	}
	var all set
	for i := 0; i < len(fields); i += 2 {
		if err := all.addEntry(fields[i], fields[i+1:i+2]); err != nil {
			return nil, err
		}
	}
	return all.finish(), nil
}
