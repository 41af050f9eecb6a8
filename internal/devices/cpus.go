package devices

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/job"
)

// maxCPUs is the most that Linux can be configured for.
const maxCPUs = 8192

// ParseCPUList reads a list such as "0-3,8", and returns it sorted and without repeats.
func ParseCPUList(text string) ([]int, error) {
	var listed [maxCPUs]bool
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, badFirst := strconv.Atoi(from)
		last, badLast := strconv.Atoi(to)
		if badFirst != nil || badLast != nil || first > last || last >= maxCPUs {
			return nil, fmt.Errorf("want CPU numbers below %d, such as 0-3,8", maxCPUs)
		}
		for cpu := first; cpu <= last; cpu++ {
			listed[cpu] = true
		}
	}
	var cpus []int
	for cpu := range listed {
		if listed[cpu] {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

// FormatCPUList is the inverse of [ParseCPUList].
func FormatCPUList(cpus []int) string {
	var items []string
	for i := 0; i < len(cpus); i++ {
		first := i
		for i+1 < len(cpus) && cpus[i+1] == cpus[i]+1 {
			i++
		}
		item := strconv.Itoa(cpus[first])
		if i > first {
			item += "-" + strconv.Itoa(cpus[i])
		}
		items = append(items, item)
	}
	return strings.Join(items, ",")
}

// AllowedCPUs returns the process's affinity mask.
func (r Sysroot) AllowedCPUs() ([]int, error) {
	if r != "/" {
		if list := fields(r.Read("proc/self/status"), ":")["Cpus_allowed_list"]; list != "" {
			return ParseCPUList(list)
		}
	}
	mask := unix.NewCPUSet(maxCPUs)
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

// Parts divides a sorted list of CPUs into sockets, cores or another unit. Where
// /sys does not say, each CPU is a core, and all are one socket, NUMA node and L3 cache.
func (r Sysroot) Parts(unit job.Unit, cpus []int) []job.Part {
	var parts []job.Part
	left := slices.Clone(cpus)
	take := func(id int, list string, otherwise []int) {
		members, err := ParseCPUList(list)
		if err != nil {
			members = slices.Clone(otherwise)
		}
		part := job.Part{ID: id}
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
		take(len(parts), r.siblings(unit, cpu), otherwise)
		if len(left) > 0 && left[0] == cpu { // its own list leaves it out
			take(len(parts), "", left[:1])
		}
	}
	return parts
}

// siblings returns the list of the CPUs that share a unit with cpu, or "".
func (r Sysroot) siblings(unit job.Unit, cpu int) string {
	dir := "sys/devices/system/cpu/cpu" + strconv.Itoa(cpu)
	cache := func(level string, otherwise job.Unit) string {
		for _, n := range r.Numbered(dir+"/cache", "index") {
			if index := dir + "/cache/index" + strconv.Itoa(n); r.Read(index, "level") == level {
				return r.Read(index, "shared_cpu_list")
			}
		}
		return r.siblings(otherwise, cpu)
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
