package place

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// A rank file's slot list names cores as "1-2,5", or with their socket as "1:0-2" and "0:*", or hardware threads as
// "1:0:1". Whole sockets are "S0-1". A semicolon joins several. All are counted from 0 among what the job may use.

// span is a range of numbers. The zero value is all that there are.
type span struct{ first, end int }

// slotPath is one item of a slot list: cores or, if it has a socket, the socket, its cores and their threads.
type slotPath struct {
	hasSocket bool
	spans     []span
}

var errSlotList = fmt.Errorf("want cores below %d, such as 0-3, or a socket and its cores, such as 1:0-3",
	textio.MaxCPUs)

// CheckSlotList says what is wrong with the form of a rank file's slot list.
func CheckSlotList(list string) error {
	_, err := parseSlotList(list)
	return err
}

func parseSlotList(list string) ([]slotPath, error) {
	var paths []slotPath
	for group := range strings.SplitSeq(strings.ToLower(list), ";") {
		var last slotPath
		for item := range strings.SplitSeq(group, ",") {
			fields := strings.Split(item, ":")
			if len(fields) > 3 || len(paths) == textio.MaxCPUs {
				return nil, errSlotList
			}
			path := slotPath{hasSocket: len(fields) > 1 || strings.HasPrefix(item, "s")}
			if !path.hasSocket && last.hasSocket { // as the 1 in 0:0,1, it goes on with the last field
				path = slotPath{true, slices.Clone(last.spans[:len(last.spans)-1])}
			}
			for i, field := range fields {
				s, err := parseSpan(strings.TrimPrefix(field, "sct"[i:i+1]))
				if err != nil {
					return nil, err
				}
				path.spans = append(path.spans, s)
			}
			paths, last = append(paths, path), path
		}
	}
	return paths, nil
}

func parseSpan(text string) (span, error) {
	if text == "*" {
		return span{}, nil
	}
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, badFirst := strconv.Atoi(from)
	last, badLast := strconv.Atoi(to)
	if errors.Join(badFirst, badLast) != nil || first > last || last >= textio.MaxCPUs {
		return span{}, errSlotList
	}
	return span{first, last + 1}, nil
}

// slotCPUs returns the CPUs that a slot list names on a node.
func slotCPUs(list string, layout *job.Layout, s *jobplan.Survey) ([]int, error) {
	paths, err := parseSlotList(list)
	if err != nil {
		return nil, err
	}
	var chosen []int
	for _, path := range paths {
		levels := []job.Unit{job.UnitSocket, job.UnitCore, job.UnitThread}
		if !path.hasSocket {
			levels[0] = CountedUnit(layout)
		} else if len(path.spans) == 2 {
			levels[1] = CountedUnit(layout)
		}
		sets := [][]int{s.CPUs}
		for i, wanted := range path.spans {
			var finer [][]int
			for _, cpus := range sets {
				parts := CountedParts(s, levels[i], cpus)
				switch {
				case wanted.end > len(parts):
					return nil, fmt.Errorf("there is no %s %d, as the job may use %d there: count those from 0",
						levels[i], wanted.end-1, len(parts))
				case wanted != span{}:
					parts = parts[wanted.first:wanted.end]
				}
				finer = append(finer, parts...)
			}
			sets = finer
		}
		chosen = slices.Compact(Union(append(sets, chosen)))
	}
	return chosen, nil
}

// CountedUnit is what a bare number stands for in Open MPI's lists.
func CountedUnit(layout *job.Layout) job.Unit {
	if layout.HardwareThreads {
		return job.UnitThread
	}
	return job.UnitCore
}

// CountedParts returns the sockets, cores or hardware threads within a sorted list of CPUs, in Open MPI's order.
func CountedParts(s *jobplan.Survey, unit job.Unit, within []int) [][]int {
	if unit == job.UnitSocket {
		return partsIn(s.Parts[unit], within)
	}
	var parts [][]int
	for _, core := range s.Cores {
		if cpus := Intersect(core, within); unit == job.UnitThread {
			parts = slices.AppendSeq(parts, slices.Chunk(cpus, 1))
		} else if len(cpus) > 0 {
			parts = append(parts, cpus)
		}
	}
	return parts
}
