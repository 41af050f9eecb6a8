package coordinator

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// report is the file of --report. It only ever gains fields.
type report struct {
	JobID    string    `json:"job_id"`
	Started  time.Time `json:"started"`
	Seconds  float64   `json:"seconds"`
	ExitCode int       `json:"exit_code"`
	Restarts int       `json:"restarts"`
	// The embedded attempt is the last.
	attemptReport
	Earlier []attemptReport `json:"earlier_attempts,omitempty"`
}

type attemptReport struct {
	Cause      string       `json:"cause,omitempty"`
	FailedRank *int         `json:"failed_rank,omitempty"`
	Ranks      []rankReport `json:"ranks"`
}

type rankReport struct {
	Rank       int      `json:"rank"`
	Host       string   `json:"host"`
	Outcome    outcome  `json:"outcome"`
	PID        int      `json:"pid,omitempty"`
	ExitCode   *int     `json:"exit_code,omitempty"`
	Signal     string   `json:"signal,omitempty"`
	Seconds    float64  `json:"seconds"`
	CPUSeconds float64  `json:"cpu_seconds"`
	PeakMemory int64    `json:"peak_memory_bytes"`
	Error      string   `json:"error,omitempty"`
	LastLines  []string `json:"last_lines,omitempty"`
}

func (c *coordinator) writeReport(file *os.File, began time.Time, result error) error {
	r := report{
		JobID: c.jobID, Started: began, Seconds: time.Since(began).Seconds(), ExitCode: job.ExitCode(result),
		Restarts: c.attempt.Restarts, attemptReport: c.attempt.report(),
	}
	for _, t := range c.history {
		if t != c.attempt {
			r.Earlier = append(r.Earlier, t.report())
		}
	}
	encoder := json.NewEncoder(file)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := errors.Join(encoder.Encode(r), file.Close()); err != nil {
		return fmt.Errorf("--report: %w", err)
	}
	return nil
}

func (t *attempt) report() attemptReport {
	described := attemptReport{Ranks: make([]rankReport, len(t.ranks))}
	if result := t.result(); result != nil {
		described.Cause, _, _ = strings.Cut(result.Error(), "\n")
	}
	if number := t.failedRank(); number != noRank {
		described.FailedRank = &number
	}
	for number, r := range t.ranks {
		entry := &described.Ranks[number]
		*entry = rankReport{Rank: number, Host: r.node.name, Outcome: t.outcome(number), Error: r.remains.Error}
		if r.exit == nil || r.exit.Exit.PID == 0 {
			continue
		}
		exit := r.exit.Exit
		entry.PID, entry.ExitCode, entry.PeakMemory = exit.PID, new(exit.Code()), exit.PeakMemory
		entry.Seconds, entry.CPUSeconds = r.exit.Elapsed.Seconds(), exit.CPU.Seconds()
		if exit.Status.Signaled() {
			entry.Signal = process.SignalName(exit.Status.Signal())
		}
		if r.exit.Failed() {
			entry.LastLines = r.remains.LastLines
		}
	}
	return described
}
