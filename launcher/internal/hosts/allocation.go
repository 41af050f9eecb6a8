package hosts

import (
	"cmp"
	"fmt"
	"strings"
)

// SlurmJob returns the nodes of the Slurm allocation, or none outside one.
// Their slots are the tasks that the user asked Slurm for, if any: Slurm's
// default of one task a CPU would be wrong for a job that wants one rank a device.
func SlurmJob(getenv func(string) string) ([]Host, error) {
	if cmp.Or(getenv("SLURM_JOB_ID"), getenv("SLURM_JOBID")) == "" {
		return nil, nil
	}
	list := "SLURM_JOB_NODELIST"
	if getenv(list) == "" {
		list = "SLURM_NODELIST"
	}
	counts := ""
	if cmp.Or(getenv("SLURM_NTASKS"), getenv("SLURM_NTASKS_PER_NODE")) != "" {
		counts = "SLURM_TASKS_PER_NODE"
	}
	return slurmHosts(getenv, list, counts)
}

// SlurmStep returns the nodes of the step that this process is a task of, with
// their task counts as slots.
func SlurmStep(getenv func(string) string) ([]Host, error) {
	return slurmHosts(getenv, "SLURM_STEP_NODELIST", "SLURM_STEP_TASKS_PER_NODE")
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

// Batch returns the nodes of a PBS or LSF allocation and the variable that gave
// them, or none outside one.
func Batch(getenv func(string) string) (found []Host, variable string, err error) {
	sources := []struct {
		variable string
		read     func(string) ([]Host, error)
	}{
		{"PBS_NODEFILE", ReadFile},
		{"LSB_MCPU_HOSTS", parsePairs},
		{"LSB_DJOB_HOSTFILE", ReadFile},
		{"LSB_HOSTS", func(list string) ([]Host, error) { return ParseList(list) }},
	}
	for _, source := range sources {
		if value := strings.TrimSpace(getenv(source.variable)); value != "" {
			if found, err = source.read(value); err != nil {
				err = fmt.Errorf("%s: %w", source.variable, err)
			}
			return found, source.variable, err
		}
	}
	return nil, "", nil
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
