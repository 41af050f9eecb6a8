package hostfile

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const digits = "0123456789"

// Expand lists the names in a Slurm host list, such as "rack[0-1]_n[08-10,12],login".
func Expand(list string) ([]string, error) {
	patterns, err := splitList(list)
	var names []string
	for i := 0; err == nil && i < len(patterns); i++ {
		var more []string
		more, err = expand(patterns[i], MaxHosts-len(names))
		names = append(names, more...)
	}
	if err != nil {
		return nil, fmt.Errorf("host list %s: %w", quote(list), err)
	}
	return names, nil
}

// splitList splits at commas and white space outside brackets, and drops empty items.
func splitList(list string) ([]string, error) {
	inside, unbalanced := false, false
	var items []string
	start := 0
	for i, r := range list + "," {
		switch {
		case r == '[' || r == ']':
			unbalanced = unbalanced || inside == (r == '[')
			inside = r == '['
		case !inside && strings.ContainsRune(", \t\r\n", r):
			if i > start {
				items = append(items, list[start:i])
			}
			start = i + 1
		}
	}
	if inside || unbalanced {
		return nil, errors.New("its brackets do not match")
	}
	return items, nil
}

// expand lists the at most limit names of one pattern. The last bracket varies fastest.
func expand(pattern string, limit int) ([]string, error) {
	if limit < 1 {
		return nil, errTooMany
	}
	names := []string{""}
	for rest := pattern; rest != ""; {
		var text, ranges string
		var bracket bool
		numbers := []string{""}
		if text, rest, bracket = strings.Cut(rest, "["); bracket {
			ranges, rest, _ = strings.Cut(rest, "]")
			var err error
			if numbers, err = expandRanges(ranges, limit/len(names)); err != nil {
				return nil, err
			}
		}
		longer := make([]string, 0, len(names)*len(numbers))
		for _, name := range names {
			for _, number := range numbers {
				next := name + text + number
				if len(next) > maxNameLength {
					return nil, checkName(next)
				}
				longer = append(longer, next)
			}
		}
		names = longer
	}
	for _, name := range names {
		if err := checkName(name); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// expandRanges lists "08-10,12". A range keeps the width of its first number.
func expandRanges(ranges string, limit int) ([]string, error) {
	var numbers []string
	for item := range strings.SplitSeq(ranges, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		low, lowErr := strconv.ParseUint(from, 10, 63)
		high, highErr := strconv.ParseUint(to, 10, 63)
		if lowErr != nil || highErr != nil || low > high || len(from) > maxNameLength {
			return nil, fmt.Errorf("%s is not a range: want rising numbers, as in n[1-4,7]", quote(item))
		}
		if high-low >= uint64(limit-len(numbers)) {
			return nil, errTooMany
		}
		for n := low; n <= high; n++ {
			numbers = append(numbers, fmt.Sprintf("%0*d", len(from), n))
		}
	}
	return numbers, nil
}

// ExpandCounts lists Slurm's counts per node: "2(x3),1" is 2, 2, 2, 1.
func ExpandCounts(list string) ([]int, error) {
	var counts []int
	for item := range strings.SplitSeq(list, ",") {
		text, times, repeated := strings.Cut(strings.TrimSpace(item), "(x")
		repeats := 1
		count, err := parseCount("a count", text, MaxSlots)
		if err == nil && repeated {
			repeats, err = parseCount("a repeat", strings.TrimSuffix(times, ")"), MaxHosts)
		}
		if err != nil {
			return nil, err
		}
		if len(counts)+repeats > MaxHosts {
			return nil, errTooMany
		}
		for range repeats {
			counts = append(counts, count)
		}
	}
	return counts, nil
}

// Compress is the inverse of [Expand]. It keeps the order of the names.
func Compress(names []string) string {
	split := func(name string) (prefix, number string) {
		prefix = strings.TrimRight(name, digits)
		return prefix, name[len(prefix):]
	}
	var patterns []string
	for len(names) > 0 {
		prefix, _ := split(names[0])
		var ranges []string
		var first, next string // of the open range
		taken := 0
		for ; taken < len(names); taken++ {
			own, number := split(names[taken])
			n, err := strconv.ParseUint(number, 10, 63)
			if own != prefix || err != nil {
				break
			}
			if number == next {
				ranges[len(ranges)-1] = first + "-" + number
			} else {
				first, ranges = number, append(ranges, number)
			}
			next = fmt.Sprintf("%0*d", len(first), n+1)
		}
		if taken > 1 {
			patterns = append(patterns, prefix+"["+strings.Join(ranges, ",")+"]")
		} else {
			patterns = append(patterns, names[0])
		}
		names = names[max(taken, 1):]
	}
	return strings.Join(patterns, ",")
}

// CompressCounts is the inverse of [ExpandCounts].
func CompressCounts(counts []int) string {
	var items []string
	for len(counts) > 0 {
		item, repeats := strconv.Itoa(counts[0]), 1
		for repeats < len(counts) && counts[repeats] == counts[0] {
			repeats++
		}
		if repeats > 1 {
			item += "(x" + strconv.Itoa(repeats) + ")"
		}
		items, counts = append(items, item), counts[repeats:]
	}
	return strings.Join(items, ",")
}
