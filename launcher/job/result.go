package job

import (
	"encoding/json"
	"time"
)

// Result is how a job ended. As JSON it is the file of --report, and only ever gains fields.
type Result struct {
	JobID    string    `json:"job_id"`
	Started  time.Time `json:"started"`
	Seconds  float64   `json:"seconds"`
	ExitCode int       `json:"exit_code"`
	Restarts int       `json:"restarts"`
	// LostSeconds is the sum of those of the earlier attempts.
	LostSeconds float64 `json:"lost_seconds"`
	// The embedded attempt is the last.
	AttemptResult
	Earlier []AttemptResult `json:"earlier_attempts,omitempty"`
}

// AttemptResult is how one start of the ranks ended. Cause is the first line of its summary, if it failed.
type AttemptResult struct {
	Attempt    int    `json:"attempt"`
	Cause      string `json:"cause,omitempty"`
	FailedRank *int   `json:"failed_rank,omitempty"`
	// FailedHost is that rank's host, or else one that was lost or failed its health check.
	FailedHost string `json:"failed_host,omitempty"`
	// UnhealthyHosts failed their health check before this attempt.
	UnhealthyHosts []string `json:"unhealthy_hosts,omitempty"`
	// RanSeconds runs from the start of the ranks to their end or failure, LostSeconds from there to the next start.
	RanSeconds  float64      `json:"ran_seconds"`
	LostSeconds float64      `json:"lost_seconds"`
	Ranks       []RankResult `json:"ranks"`
	// Stacks is the list that gorun stacks --json has under that name, if the attempt ended in a hang.
	Stacks json.RawMessage `json:"stacks,omitempty"`
}

// RankResult is how one rank ended. Error is what torch's @record wrote, and LastLines end a failed rank's stderr.
type RankResult struct {
	Rank       int      `json:"rank"`
	Host       string   `json:"host"`
	Outcome    Outcome  `json:"outcome"`
	PID        int      `json:"pid,omitempty"`
	ExitCode   *int     `json:"exit_code,omitempty"`
	Signal     string   `json:"signal,omitempty"`
	Seconds    float64  `json:"seconds"`
	CPUSeconds float64  `json:"cpu_seconds"`
	PeakMemory int64    `json:"peak_memory_bytes"`
	Error      string   `json:"error,omitempty"`
	LastLines  []string `json:"last_lines,omitempty"`
	// PythonStack holds the frames, innermost first, in which a signal such as SIGSEGV ended Python.
	PythonStack []string `json:"python_stack,omitempty"`
}

// Outcome is the kind of a rank's end.
type Outcome string

// The outcomes. A rank fails of its own accord, is stopped or killed by gorun, and is lost with its host.
const (
	RankSucceeded  Outcome = "succeeded"
	RankFailed     Outcome = "failed"
	RankStopped    Outcome = "stopped"
	RankKilled     Outcome = "killed"
	RankLost       Outcome = "lost"
	RankUnkillable Outcome = "unkillable"
	RankNotStarted Outcome = "not-started"
)
