// Package tasks is the coordinator's part of gorun map. It deals the input's lines to slots, prints each task's
// output whole, and keeps the results file. It outlasts the job's attempts.
package tasks

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/queue"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// maxLosses is how many slots may be lost with a task before it counts as the cause.
	maxLosses = 3
	// closeTimeout bounds the wait for a reader of the output when the job has been ended.
	closeTimeout = time.Second
)

// Config is what a [Dealer] works with.
type Config struct {
	Spec    *job.Spec
	Input   io.Reader
	Console *output.Console
	// Warn shows the user a text.
	Warn func(text string)
	// Finished is given the job's result once every task has one, before any slot learns that.
	// Failed is called in its place if the job must end at once. Neither may block.
	Finished, Failed func(error)
}

// Answer gives a slot its next task.
type Answer func(task agentapi.Task, input []byte)

// Dealer's methods may be called concurrently, and only Close blocks.
type Dealer struct {
	config Config
	// events runs all that uses the fields below.
	events  *queue.Queue[func()]
	results *results // nil without --results
	source  *source

	// running is by rank. again holds the tasks that need another slot.
	running map[int]*task
	again   []*task
	idle    []slot
	over    bool

	ended, skipped, failed int
	firstFailure           error
}

// task is a line of input.
type task struct {
	line          int
	input, host   string
	tries, losses int
	stdout        spool
	stderr        spool
}

// slot is a rank that waits for a task.
type slot struct {
	rank   int
	host   string
	answer Answer
}

// Open reads the results file, and begins to read the input.
func Open(config Config) (*Dealer, error) {
	spec := config.Spec
	d := &Dealer{config: config, events: queue.New(func(event func()) { event() }), running: map[int]*task{}}
	if path := spec.Map.Results; path != "" {
		var err error
		if d.results, err = openResults(path, spec.Programs[0].Args, config.Warn); err != nil {
			return nil, job.Usagef("--results: %w", err)
		}
	}
	d.source = newSource()
	wake := func() { d.do(func() error { return nil }) }
	go d.source.fill(config.Input, splicesIntoScript(spec.Programs[0].Args), wake)
	return d, nil
}

// do runs an event, unless the dealer's work is over.
func (d *Dealer) do(event func() error) {
	d.events.Put(func() {
		if !d.over {
			d.proceed(event())
		}
	})
}

// proceed follows each event, given its error.
func (d *Dealer) proceed(err error) {
	if err != nil {
		d.over = true
		d.config.Failed(err)
		return
	}
	d.deal()
}

// Report takes a slot's report, with its payload. Unless the job ends first, it is answered.
func (d *Dealer) Report(report agentapi.TaskReport, written []byte, host string, answer Answer) {
	d.events.Put(func() {
		if d.over {
			answer(agentapi.Task{}, nil)
			return
		}
		d.proceed(d.take(report, written, slot{report.Rank, host, answer}))
	})
}

func (d *Dealer) take(report agentapi.TaskReport, written []byte, s slot) error {
	t := d.running[s.rank]
	if t != nil {
		cut, dir := min(max(report.Stdout, 0), len(written)), d.config.Spec.Environ.Getenv("TMPDIR")
		if err := cmp.Or(t.stdout.add(written[:cut], dir), t.stderr.add(written[cut:], dir)); err != nil {
			return err
		}
	}
	if report.Partial {
		s.answer(agentapi.Task{}, nil)
		return nil
	}
	d.idle = append(d.idle, s)
	if t == nil {
		return nil
	}
	delete(d.running, s.rank)
	return d.settle(t, report)
}

// Lost says that a slot has ended, and that its task, if it had one, is gone. why is a clause, or empty if gorun has
// stopped the slot.
func (d *Dealer) Lost(rank int, why string) {
	d.do(func() error {
		t := d.running[rank]
		if t != nil && why != "" {
			t.losses++
		}
		if t == nil || t.losses < maxLosses {
			d.release(rank)
			return nil
		}
		delete(d.running, rank)
		how := fmt.Sprintf("has been lost with its slot %d times, last when %s", maxLosses, why)
		return d.conclude(t, agentapi.TaskReport{Code: job.ExitInternal, How: how})
	})
}

// Reset says that no slot is left of an attempt.
func (d *Dealer) Reset() {
	d.do(func() error {
		d.idle = nil
		for rank := range d.running {
			d.release(rank)
		}
		return nil
	})
}

// release forgets a slot. Its task starts afresh elsewhere, and uses no retry.
func (d *Dealer) release(rank int) {
	d.idle = slices.DeleteFunc(d.idle, func(s slot) bool { return s.rank == rank })
	if t := d.running[rank]; t != nil {
		delete(d.running, rank)
		t.tries--
		d.requeue(t)
	}
}

func (d *Dealer) requeue(t *task) {
	t.stdout.clear()
	t.stderr.clear()
	d.again = append(d.again, t)
}

// settle handles a task that has run to its end. Standard output comes from the last try alone.
func (d *Dealer) settle(t *task, outcome agentapi.TaskReport) error {
	retries := d.config.Spec.Map.Retries
	if outcome.Code == 0 || t.tries > retries {
		return d.conclude(t, outcome)
	}
	defer d.requeue(t)
	t.stdout.clear()
	err := d.print(t)
	d.config.Warn(fmt.Sprintf("%v %s; retry %d of %d", t, outcome.How, t.tries, retries))
	return err
}

// conclude records a result only once the output is written, so that no run skips a task whose output was lost.
func (d *Dealer) conclude(t *task, outcome agentapi.TaskReport) error {
	defer t.stdout.clear()
	defer t.stderr.clear()
	if err := d.print(t); err != nil {
		return err
	}
	d.ended++
	if outcome.Code != 0 {
		failure := job.Errorf(outcome.Code, "%v %s", t, outcome.How)
		d.config.Warn(failure.Error())
		d.failed, d.firstFailure = d.failed+1, cmp.Or(d.firstFailure, failure)
	}
	if d.results == nil {
		return nil
	}
	return resultsError(d.results.append(jsonLine(record{
		Line: t.line, Input: new(text(t.input)), ExitCode: &outcome.Code, Tries: t.tries, Host: t.host,
		Seconds: float64(outcome.Elapsed.Milliseconds()) / 1000,
	})))
}

func (d *Dealer) print(t *task) error {
	if err := d.config.Console.Whole(output.Stdout, t.stdout.writeTo); err != nil {
		return err
	}
	return d.config.Console.Whole(output.Stderr, t.stderr.writeTo)
}

func resultsError(err error) error {
	if err == nil {
		return nil
	}
	return job.Errorf(job.ExitInternal, "--results: %w: the same command carries on once the file can be written", err)
}

func (t *task) String() string {
	return fmt.Sprintf("the task of line %d (%.100q, host %s)", t.line, t.input, t.host)
}

// deal serves the slot that has waited longest, so that a retry goes to another one if any is idle.
func (d *Dealer) deal() {
	for len(d.idle) > 0 {
		t := d.next()
		if t == nil {
			break
		}
		s := d.idle[0]
		d.idle, d.running[s.rank] = d.idle[1:], t
		t.host = s.host
		t.tries++
		s.answer(agentapi.Task{Line: t.line}, []byte(t.input))
	}
	if !d.source.drained || len(d.running)+len(d.again) > 0 {
		return
	}
	d.over = true
	if d.skipped > 0 {
		all := d.skipped + d.ended
		d.config.Warn(fmt.Sprintf("skipped %d of %d tasks, which had succeeded (--results)", d.skipped, all))
	}
	d.config.Finished(d.result())
	for _, s := range d.idle {
		s.answer(agentapi.Task{}, nil)
	}
}

// next returns nil if no task is ready.
func (d *Dealer) next() (t *task) {
	if len(d.again) > 0 {
		t, d.again = d.again[0], d.again[1:]
		return t
	}
	for t = d.source.take(); t != nil && d.results != nil && d.results.skips(t.input); t = d.source.take() {
		d.skipped++
	}
	return t
}

func (d *Dealer) result() error {
	var failures error
	if d.failed > 0 {
		failures = fmt.Errorf("%d of %d tasks failed; first, %w", d.failed, d.ended+d.skipped, d.firstFailure)
	}
	switch {
	case d.source.err == nil:
		return failures
	case failures != nil:
		return fmt.Errorf("%w\ngorun: %w", d.source.err, failures)
	}
	return d.source.err
}

// Close returns an error if results may not have reached their file.
func (d *Dealer) Close() error {
	started, closed := make(chan struct{}), make(chan error, 1)
	d.events.Put(func() {
		close(started)
		d.over = true
		d.source.stop()
		for rank := range d.running {
			d.release(rank)
		}
		var lines []int
		for _, t := range d.again {
			lines = append(lines, t.line)
		}
		if slices.Sort(lines); lines != nil {
			d.config.Warn("tasks that were left unfinished, by line: " + textio.Ranges(lines))
		}
		if d.results != nil {
			closed <- resultsError(d.results.close())
		}
		close(closed)
	})
	select {
	case <-started:
		return <-closed
	case <-time.After(closeTimeout): // only a job that has failed leaves output unwritten
		return nil
	}
}
