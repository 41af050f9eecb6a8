// Package textio reads the sizes and lists of CPUs that users write, and writes lists of numbers for them.
// It also has the patterns for reading other text.
package textio

import (
	"fmt"
	"strconv"
	"strings"
)

// MaxCPUs is the most that Linux can be configured for.
const MaxCPUs = 8192

// ParseCPUList reads a list such as "0-3,8", and returns it sorted and without repeats.
func ParseCPUList(text string) ([]int, error) {
	var listed [MaxCPUs]bool
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, badFirst := strconv.Atoi(from)
		last, badLast := strconv.Atoi(to)
		if badFirst != nil || badLast != nil || first > last || last >= MaxCPUs {
			return nil, fmt.Errorf("want CPU numbers below %d, such as 0-3,8", MaxCPUs)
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

// Ranges writes numbers as "0-3,8".
func Ranges(numbers []int) string {
	text, _ := ranges(numbers, len(numbers))
	return text
}

// NameRanks writes ranks as "rank 3" or "ranks 0-2,5", and cuts a long list short.
func NameRanks(ranks []int) string { return NameSomeRanks(ranks, 0) }

// NameSomeRanks is NameRanks for a list that lacks its last unlisted ranks.
func NameSomeRanks(ranks []int, unlisted int) string {
	const maxRuns = 16
	switch text, left := ranges(ranks, maxRuns); {
	case left+unlisted > 0:
		return fmt.Sprintf("ranks %s and %d more", text, left+unlisted)
	case len(ranks) == 1:
		return "rank " + text
	default:
		return "ranks " + text
	}
}

// ranges writes at most that many runs of consecutive numbers, and counts the numbers that are left.
func ranges(numbers []int, most int) (text string, left int) {
	var runs []string
	for len(numbers) > 0 && len(runs) < most {
		run, length := strconv.Itoa(numbers[0]), 1
		for length < len(numbers) && numbers[length] == numbers[0]+length {
			length++
		}
		if length > 1 {
			run += "-" + strconv.Itoa(numbers[length-1])
		}
		runs, numbers = append(runs, run), numbers[length:]
	}
	return strings.Join(runs, ","), len(numbers)
}
