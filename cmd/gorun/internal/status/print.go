package status

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/kballard/go-shellquote"

	"github.com/gorun-hpc/gorun/internal/agentapi"
)

// PrintJobs writes a table with a line for each job.
func PrintJobs(out io.Writer, jobs []agentapi.JobInfo) error {
	rows := [][]string{{"JOB", "RANKS", "NODES", "ATTEMPT", "TIME", "STATE", "COMMAND"}}
	for _, j := range jobs {
		if j.Started.IsZero() {
			rows = append(rows, []string{j.ID, "", "", "", "", "not answering", ""})
			continue
		}
		ranks, nodes, attempt := strconv.Itoa(j.Ranks), strconv.Itoa(j.Nodes), strconv.Itoa(j.Attempt)
		rows = append(rows, []string{j.ID, ranks, nodes, attempt, age(j), state(j), command(j)})
	}
	return printTable(out, rows)
}

// PrintStatus writes a table with a line for each rank, and one more for each further operation that it is in.
// In a large job, unless full, ranks that do the same share a line.
func PrintStatus(out io.Writer, status agentapi.Status, full bool) error {
	if _, err := io.WriteString(out, heading(status.Job)); err != nil {
		return err
	}
	printTheRanks := printRanks
	if len(status.Ranks) > mostUnfolded && !full {
		printTheRanks = printFolded
	}
	if err := printTheRanks(out, status.Ranks); err != nil {
		return err
	}
	if status.Straggler != nil {
		if err := printStraggler(out, *status.Straggler); err != nil {
			return err
		}
	}
	return printHistory(out, status)
}

func printRanks(out io.Writer, ranks []agentapi.RankStatus) error {
	if len(ranks) == 0 {
		return nil
	}
	rows := [][]string{{"RANK", "HOST", "PID", "STATE", "TIME", "OPERATION", "WAITS FOR"}}
	for _, rank := range ranks {
		row := []string{strconv.Itoa(rank.Rank), rank.Host, "", rank.State}
		if rank.PID != 0 {
			row[2] = strconv.Itoa(rank.PID)
		}
		if len(rank.Waits) == 0 {
			rows = append(rows, append(row, "", "", ""))
		}
		for _, wait := range rank.Waits {
			waited := time.Duration(wait.Seconds) * time.Second
			rows = append(rows, append(row[:len(row):len(row)], waited.String(), wait.Operation, awaited(wait)))
		}
	}
	return printTable(out, rows)
}

func printStraggler(out io.Writer, s agentapi.Straggler) error {
	each := time.Duration(s.Seconds / float64(s.Operations) * float64(time.Second)).Round(time.Millisecond)
	_, err := fmt.Fprintf(out, "rank %d is a straggler: %v late on average for %d recent operations, "+
		"so the others wait %.0f%% of the time\n", s.Rank, each, s.Operations, 100*s.Seconds/s.Period)
	return err
}

func heading(j agentapi.JobInfo) string {
	const format = "job %s, attempt %d, %s, started %s ago: %s\n"
	return fmt.Sprintf(format, j.ID, j.Attempt, state(j), age(j), printable(command(j)))
}

func age(j agentapi.JobInfo) string { return time.Since(j.Started).Truncate(time.Second).String() }

func state(j agentapi.JobInfo) string {
	switch {
	case j.Suspended:
		return "suspended"
	case j.Starting:
		return "starting"
	}
	return "running"
}

func command(j agentapi.JobInfo) string {
	const width = 100
	text := []rune(shellquote.Join(j.Command...))
	if len(text) > width {
		return string(text[:width-3]) + "..."
	}
	return string(text)
}

// printable keeps a command's or a key's control characters from the terminal and the table.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// printTable writes "-" for an empty cell.
func printTable(out io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			if row[i] = printable(cell); cell == "" {
				row[i] = "-"
			}
		}
		if _, err := fmt.Fprintln(table, strings.Join(row, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}
