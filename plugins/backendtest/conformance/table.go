package conformance

import (
	"fmt"
	"io"
	"strings"
)

// The statuses of a check.
const passed, failed, skipped = "ok", "FAIL", "skip"

// row is a check's line in the table. It is the same on every rank, but for the time.
type row struct {
	check, status, cases, time string
	// note holds the cause of a failure or a skip, or a remark.
	note string
}

func skippedRow(check, why string) row { return row{check, skipped, "-", "-", why} }

func (r row) print(out io.Writer) {
	line := fmt.Sprintf("%-15s %-6s %5s %8s  %s", r.check, r.status, r.cases, r.time, r.note)
	fmt.Fprintln(out, strings.TrimRight(strings.ReplaceAll(line, "\n", "; "), " "))
}
