package hostfile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
)

// Component is a part of a Slurm job. Only a heterogeneous job has several.
type Component struct {
	// Suffix ends the names of the component's variables. It is empty in an ordinary job.
	Suffix string
	Hosts  []Host
}

// SlurmComponents returns the parts of the Slurm allocation, or none outside one.
// Their slots are the tasks that the user asked Slurm for, if any: Slurm's
// default of one task a CPU would be wrong for a job that wants one rank a device.
func SlurmComponents(getenv func(string) string) ([]Component, error) {
	if cmp.Or(getenv("SLURM_JOB_ID"), getenv("SLURM_JOBID")) == "" {
		return nil, nil
	}
	var components []Component
	for i := 0; getenv("SLURM_JOB_NODELIST_HET_GROUP_"+strconv.Itoa(i)) != ""; i++ {
		components = append(components, Component{Suffix: "_HET_GROUP_" + strconv.Itoa(i)})
	}
	if components == nil {
		components = []Component{{}}
	}
	for i, c := range components {
		list, counts := "SLURM_JOB_NODELIST"+c.Suffix, ""
		if getenv(list) == "" {
			list = "SLURM_NODELIST"
		}
		if cmp.Or(getenv("SLURM_NTASKS"+c.Suffix), getenv("SLURM_NTASKS_PER_NODE"+c.Suffix)) != "" {
			counts = "SLURM_TASKS_PER_NODE" + c.Suffix
		}
		var err error
		if components[i].Hosts, err = slurmHosts(getenv, list, counts); err != nil {
			return nil, err
		}
	}
	return components, nil
}

// ComponentOf returns the index of the first component that has a host, or -1.
func ComponentOf(components []Component, name string) int {
	return slices.IndexFunc(components, func(c Component) bool {
		return slices.ContainsFunc(c.Hosts, func(h Host) bool { return h.Name == name })
	})
}

// SlurmJob returns the nodes of all [SlurmComponents].
func SlurmJob(getenv func(string) string) ([]Host, error) {
	components, err := SlurmComponents(getenv)
	var all set
	for _, c := range components {
		for i := 0; err == nil && i < len(c.Hosts); i++ {
			err = all.add(c.Hosts[i])
		}
	}
	return all.hosts, err
}

// SlurmStep returns the nodes of the step that this process is a task of, with
// their task counts as slots.
func SlurmStep(getenv func(string) string) ([]Host, error) {
	nodes, err := slurmHosts(getenv, "SLURM_STEP_NODELIST", "SLURM_STEP_TASKS_PER_NODE")
	// A heterogeneous step lists its nodes by name, but numbers them by component.
	components, _ := SlurmComponents(getenv) // if they are unreadable, the list's order remains
	if len(components) > 1 {
		slices.SortStableFunc(nodes, func(a, b Host) int {
			return ComponentOf(components, a.Name) - ComponentOf(components, b.Name)
		})
	}
	return nodes, err
}

func slurmHosts(getenv func(string) string, listVar, countsVar string) ([]Host, error) {
	names, err := Expand(getenv(listVar))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", listVar, err)
	}
	var found []Host
	for _, name := range names {
		found = append(found, Host{Name: name})
	}
	if countsVar == "" || getenv(countsVar) == "" || len(found) == 0 {
		return found, nil
	}
	counts, err := ExpandCounts(getenv(countsVar))
	if err != nil {
		return nil, fmt.Errorf("%s=%s: %w", countsVar, quote(getenv(countsVar)), err)
	}
	if len(counts) != len(found) {
		return nil, fmt.Errorf("%s counts %d nodes, but %s names %d", countsVar, len(counts), listVar, len(found))
	}
	for i, count := range counts {
		found[i].Slots = count
	}
	return found, nil
}

// IsStepTask reports whether srun started this process, along with its like on
// the step's other nodes. An interactive shell has no such company.
func IsStepTask(getenv func(string) string) bool {
	// Higher numbers stand for the batch, extern and interactive steps.
	const lastStep = 0xfffffff0
	step, err := strconv.ParseUint(getenv("SLURM_STEP_ID"), 10, 32)
	return err == nil && step <= lastStep && getenv("SLURM_NODEID") != "" &&
		getenv("SLURM_STEP_NODELIST") != "" && getenv("SLURM_PTY_PORT") == ""
}

// InSlurmJob reports whether srun can reach all of the given hosts.
func InSlurmJob(getenv func(string) string, given []Host) bool {
	allocated, _ := SlurmJob(getenv) // if the list is unreadable, ssh remains
	names := map[string]bool{}
	for _, h := range allocated {
		names[h.Name] = true
	}
	return !slices.ContainsFunc(given, func(h Host) bool { return !names[h.Name] || h.User != "" || h.Port != 0 })
}
