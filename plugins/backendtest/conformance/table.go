package conformance

import (
	"fmt"
	"io"
	"strconv"
	"strings"
)

const rowFormat = "%-15s %-6s %5s %8s  %s"

// Table prints results as they come, so that a slow check shows where it is.
type Table struct {
	Output io.Writer
	counts map[Verdict]int
}

// Add prints one row.
func (t *Table) Add(r Result) {
	if t.counts == nil {
		t.counts = map[Verdict]int{}
		t.print("CHECK", "RESULT", "CASES", "TIME", "NOTE")
	}
	t.counts[r.Verdict]++
	cases, took := "-", "-"
	if r.Verdict == Passed {
		cases = strconv.Itoa(r.Cases)
	}
	if r.Verdict != Skipped {
		took = fmt.Sprintf("%.2fs", r.Time.Seconds())
	}
	t.print(r.Check, r.Verdict, cases, took, strings.ReplaceAll(r.Note, "\n", "; "))
}

func (t *Table) print(columns ...any) {
	fmt.Fprintln(t.Output, strings.TrimRight(fmt.Sprintf(rowFormat, columns...), " "))
}

// Finish prints the totals, and reports whether no check has failed.
func (t *Table) Finish() bool {
	fmt.Fprintf(t.Output, "%d passed, %d failed, %d skipped\n", t.counts[Passed], t.counts[Failed], t.counts[Skipped])
	return t.counts[Failed] == 0
}
