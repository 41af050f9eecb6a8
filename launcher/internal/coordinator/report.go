package coordinator

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/service/jobserver"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// openFiles creates the job's own files now, so that a wrong path does not show only after a week.
func (c *coordinator) openFiles() (report *os.File, err error) {
	settings := c.Spec.Output
	if settings.Trace != "" {
		file, err := c.createFile(settings.Trace)
		if err != nil {
			return nil, job.Usagef("--trace: %w", err)
		}
		c.trace = jobserver.NewTrace(file)
	}
	if settings.Report != "" {
		if report, err = c.createFile(settings.Report); err != nil {
			return nil, job.Usagef("--report: %w", err)
		}
	}
	return report, nil
}

// createFile creates or empties a file. One that is the job's own stdout or stderr,
// under any name, keeps its contents and shares the stream's position. The file
// may lie in the log folder, which the agents have yet to make.
func (c *coordinator) createFile(path string) (*os.File, error) {
	named, _ := os.Stat(path) // nil is no file's
	for _, channel := range []output.Channel{output.Stdout, output.Stderr} {
		stream := c.Console.File(channel)
		open, _ := stream.Stat()
		flags, err := unix.FcntlInt(stream.Fd(), unix.F_GETFL, 0)
		if path == "-" || os.SameFile(named, open) && err == nil && flags&unix.O_ACCMODE != unix.O_RDONLY {
			fd, err := unix.FcntlInt(stream.Fd(), unix.F_DUPFD_CLOEXEC, 0)
			return os.NewFile(uintptr(fd), path), err
		}
	}
	folder := filepath.Dir(path)
	if folder == "/dev/fd" || folder == "/proc/self/fd" { // the shell has chosen between > and >>
		return os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	}
	if logs := c.Spec.Output.LogDir; logs != "" && c.absolute(logs) == c.absolute(folder) {
		_ = os.MkdirAll(folder, 0o777) // the open tells what is wrong
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
}

func (c *coordinator) absolute(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(string(c.Spec.Dir), path)
}

func writeReport(file *os.File, result *job.Result) error {
	encoder := json.NewEncoder(file)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := errors.Join(encoder.Encode(result), file.Close()); err != nil {
		return fmt.Errorf("--report: %w", err)
	}
	return nil
}

func (c *coordinator) describe(err error) *job.Result {
	result := &job.Result{
		JobID: c.jobID, Started: c.began, Seconds: time.Since(c.began).Seconds(), ExitCode: job.ExitCode(err),
		Restarts: c.attempt.Restarts, AttemptResult: c.attempt.describe(),
	}
	for _, t := range c.history {
		if t != c.attempt {
			earlier := t.describe()
			earlier.LostSeconds = c.lostAfter(t).Seconds()
			result.Earlier = append(result.Earlier, earlier)
			result.LostSeconds += earlier.LostSeconds
		}
	}
	return result
}

func (t *attempt) describe() job.AttemptResult {
	described := job.AttemptResult{
		Attempt: t.Number, Cause: t.firstLine(), FailedHost: t.failedHost(), UnhealthyHosts: t.unhealthy,
		RanSeconds: t.ran().Seconds(), Ranks: make([]job.RankResult, len(t.ranks)),
	}
	if number := t.blamedRank(); number != noRank {
		described.FailedRank = &number
	}
	if t.cause != nil && len(t.cause.stacks) > 0 {
		described.Stacks, _ = json.Marshal(t.cause.stacks) // they came as JSON
	}
	for number, r := range t.ranks {
		entry := &described.Ranks[number]
		*entry = job.RankResult{Rank: number, Host: r.node.name, Outcome: t.outcome(number), Error: r.remains.Error}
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
			entry.LastLines, entry.PythonStack = r.remains.LastLines, r.remains.Crash
		}
	}
	return described
}
