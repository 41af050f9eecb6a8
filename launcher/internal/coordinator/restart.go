package coordinator

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// steadyAfter is how long the ranks must have run for their failure not to count as a quick one.
	steadyAfter = time.Minute
	// promptRestarts is how many quick failures in a row are followed by no wait.
	promptRestarts = 2
)

// runAttempts starts the ranks again until they succeed, or may not be restarted.
func (c *coordinator) runAttempts() error {
	failure := c.Spec.Failure
	if failure.Timeout > 0 {
		c.alarms.set(failure.Timeout-time.Since(c.began), func() {
			reason := job.Errorf(job.ExitTimeout, "the job timed out after %v (--timeout)", failure.Timeout)
			c.stop(syscall.SIGTERM, &cause{err: reason, hang: true})
			c.hurry(syscall.SIGTERM, reason)
		})
	}
	waits := backoff{limit: failure.Backoff}
	for number, restarts := c.attempt.Number, c.attempt.Restarts; c.final == nil; number++ {
		if number == len(c.history) { // else it is the last of an earlier coordinator
			c.attempt = &attempt{Attempt: jobplan.Attempt{JobID: c.jobID, Number: number, Restarts: restarts}}
			c.history = append(c.history, c.attempt)
			c.runAttempt(c.attempt)
		}
		if c.tasksDone() {
			return addError(*c.tasksResult, c.final)
		}
		t := c.attempt
		result := t.result()
		switch code := job.ExitCode(result); {
		case code == 0:
			return addError(result, c.final)
		case t.cause.planned != "":
			if c.save() {
				c.announce(t.cause.planned + ": restarting the ranks")
			}
		case c.final != nil, failure.MaxRestarts == 0:
			return result
		case slices.Contains(failure.NoRestartOn, code):
			return addError(result, fmt.Errorf("exit code %d allows no restart (--no-restart-on)", code))
		case restarts == failure.MaxRestarts:
			return addError(result, fmt.Errorf("no restart is left (--max-restarts %d)", restarts))
		case c.save():
			restarts++
			note := fmt.Sprintf("%v\ngorun: restart %d of %d", result, restarts, failure.MaxRestarts)
			wait := waits.next(t.ran())
			if wait > 0 {
				note += fmt.Sprintf(" in %v (--backoff)", wait)
			}
			c.announce(note)
			c.backOff(wait)
		}
	}
	return c.final
}

// backoff spaces the restarts after failures in quick succession.
type backoff struct {
	limit time.Duration
	quick int
	wait  time.Duration
}

// next returns the wait after an attempt that ran for that long, and failed.
func (b *backoff) next(ran time.Duration) time.Duration {
	if ran >= steadyAfter {
		b.quick, b.wait = 0, 0
		return 0
	}
	b.quick++
	if b.quick > promptRestarts {
		b.wait = min(max(2*b.wait, time.Second), b.limit)
	}
	return b.wait
}

// backOff waits, unless the job is ended or told to restart meanwhile.
func (c *coordinator) backOff(wait time.Duration) {
	c.backingOff = wait > 0
	defer c.alarms.set(wait, func() { c.backingOff = false }).cancel()
	c.await(func() bool { return !c.backingOff || c.final != nil })
}
