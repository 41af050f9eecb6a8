package survey

import (
	"fmt"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// allowedCPUs returns the process's affinity mask.
func allowedCPUs(r discover.Sysroot) ([]int, error) {
	if r != "/" {
		if list := discover.Fields(r.Read("proc/self/status"), ":")["Cpus_allowed_list"]; list != "" {
			return textio.ParseCPUList(list)
		}
	}
	mask := unix.NewCPUSet(textio.MaxCPUs)
	if err := unix.SchedGetaffinityDynamic(0, mask); err != nil {
		return nil, fmt.Errorf("read the CPU mask: %w", err)
	}
	cpus := make([]int, 0, mask.Count())
	for cpu := 0; len(cpus) < cap(cpus); cpu++ {
		if mask.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

// checkMemory refuses NUMA nodes that the process may not use, which the kernel would drop in silence.
func checkMemory(r discover.Sysroot, nodes []int) error {
	if nodes == nil {
		return nil
	}
	list := discover.Fields(r.Read("proc/self/status"), ":")["Mems_allowed_list"]
	allowed, err := textio.ParseCPUList(list)
	if err == nil && slices.ContainsFunc(nodes, func(node int) bool { return !slices.Contains(allowed, node) }) {
		return fmt.Errorf("--membind names the NUMA nodes %s, but this job may use only %s: choose among those",
			textio.Ranges(nodes), list)
	}
	return nil
}

// countedCores returns the cores in the order in which Open MPI counts them: socket after socket.
func countedCores(r discover.Sysroot, cpus []int) [][]int {
	units := [][]int{cpus}
	for _, level := range []job.Unit{job.UnitSocket, job.UnitNUMA, job.UnitL3, job.UnitCore} {
		var finer [][]int
		for _, cpus := range units {
			for _, part := range divideCPUs(r, level, cpus) {
				finer = append(finer, part.CPUs)
			}
		}
		units = finer
	}
	return units
}

// divideCPUs divides a sorted list of CPUs into sockets, cores or another unit. Where
// /sys does not say, each CPU is a core, and all are one socket, NUMA node and L3 cache.
func divideCPUs(r discover.Sysroot, unit job.Unit, cpus []int) []jobplan.Part {
	var parts []jobplan.Part
	left := slices.Clone(cpus)
	take := func(id int, list string, otherwise []int) {
		members, err := textio.ParseCPUList(list)
		if err != nil {
			members = slices.Clone(otherwise)
		}
		part := jobplan.Part{ID: id}
		left = slices.DeleteFunc(left, func(cpu int) bool {
			_, member := slices.BinarySearch(members, cpu)
			if member {
				part.CPUs = append(part.CPUs, cpu)
			}
			return member
		})
		if len(part.CPUs) > 0 {
			parts = append(parts, part)
		}
	}
	if unit == job.UnitNUMA {
		const nodes = "sys/devices/system/node"
		for _, id := range r.Numbered(nodes, "node") {
			take(id, r.Read(nodes, "node"+strconv.Itoa(id), "cpulist"), nil)
		}
		take(-1, "", left)
		return parts
	}
	for len(left) > 0 {
		cpu, otherwise := left[0], left[:1]
		if unit == job.UnitSocket || unit == job.UnitL3 {
			otherwise = left
		}
		take(len(parts), siblings(r, unit, cpu), otherwise)
		if len(left) > 0 && left[0] == cpu { // its own list leaves it out
			take(len(parts), "", left[:1])
		}
	}
	return parts
}

// siblings returns the list of the CPUs that share a unit with cpu, or "".
func siblings(r discover.Sysroot, unit job.Unit, cpu int) string {
	dir := "sys/devices/system/cpu/cpu" + strconv.Itoa(cpu)
	cache := func(level string, otherwise job.Unit) string {
		for _, n := range r.Numbered(dir+"/cache", "index") {
			if index := dir + "/cache/index" + strconv.Itoa(n); r.Read(index, "level") == level {
				return r.Read(index, "shared_cpu_list")
			}
		}
		return siblings(r, otherwise, cpu)
	}
	switch unit {
	case job.UnitSocket:
		return r.Read(dir, "topology/core_siblings_list")
	case job.UnitL3:
		return cache("3", job.UnitSocket)
	case job.UnitL2:
		return cache("2", job.UnitCore)
	case job.UnitL1, job.UnitCore:
		return r.Read(dir, "topology/thread_siblings_list")
	}
	return ""
}
