package conformance

import (
	"fmt"
	"io"
	"strings"
)

// The statuses of a check.
const (
	Passed  = "ok"
	Failed  = "FAIL"
	Skipped = "skip"
)

// Result is how one check ended. It is the same on every rank, but for the time.
type Result struct {
	Check  string `json:"check"`
	Status string `json:"result"`
	// Cases is 0 unless the check has passed.
	Cases   int     `json:"cases"`
	Seconds float64 `json:"seconds"`
	// Note holds the cause of a failure or a skip, or a remark.
	Note string `json:"note"`
}

// Table collects results, and prints a row for each at once, so that a slow check shows where it is.
type Table struct {
	Results []Result `json:"checks"`
	Passed  int      `json:"passed"`
	Failed  int      `json:"failed"`
	Skipped int      `json:"skipped"`

	Output io.Writer `json:"-"`
}

// Add prints a row, under the heading if it is the first.
func (t *Table) Add(r Result) {
	if len(t.Results) == 0 {
		t.print("CHECK", "RESULT", "CASES", "TIME", "NOTE")
	}
	t.Results = append(t.Results, r)
	cases, took := "-", fmt.Sprintf("%.2fs", r.Seconds)
	switch r.Status {
	case Passed:
		t.Passed++
		cases = fmt.Sprint(r.Cases)
	case Skipped:
		t.Skipped++
		took = "-"
	default:
		t.Failed++
	}
	t.print(r.Check, r.Status, cases, took, r.Note)
}

// End prints the counts.
func (t *Table) End() {
	fmt.Fprintf(t.Output, "%d passed, %d failed, %d skipped\n", t.Passed, t.Failed, t.Skipped)
}

func (t *Table) print(check, status, cases, took, note string) {
	line := fmt.Sprintf("%-15s %-6s %5s %8s  %s", check, status, cases, took, note)
	fmt.Fprintln(t.Output, strings.TrimRight(strings.ReplaceAll(line, "\n", "; "), " "))
}
