// Package coordinator runs a job over a fleet of agents: it places the ranks,
// merges their output, decides when they stop and why, and starts them again.
package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/input"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/preload"
	"github.com/gorun-hpc/gorun/launcher/internal/queue"
	"github.com/gorun-hpc/gorun/launcher/internal/service/jobserver"
	"github.com/gorun-hpc/gorun/launcher/internal/signals"
	"github.com/gorun-hpc/gorun/launcher/internal/tasks"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Config is what a job is run with.
type Config struct {
	Spec    *job.Spec
	Fleet   nodeset.Fleet
	Stdin   *os.File
	Console *output.Console
	Signals *signals.Watcher
	Log     zerolog.Logger
}

// coordinator is one job. Other goroutines reach it through post, apart from the fields that say otherwise.
type coordinator struct {
	Config
	jobID string
	began time.Time
	trace *jobserver.Trace
	noted map[string]bool
	input *input.Source
	// tasks is nil unless the job is gorun map's, and tasksResult until all of them have ended.
	tasks       *tasks.Dealer
	tasksResult *error
	chorus      chorus

	events  chan func()
	mailbox *queue.Queue[func()]
	alarms  alarms
	// forming is the context of the fleet's Form. What that starts may live on it.
	forming     context.Context
	stopForming context.CancelFunc

	nodes   map[*nodeset.Node]*node
	closing sync.WaitGroup
	// center is that of the running attempt, for the goroutines that receive frames.
	center atomic.Pointer[jobserver.Server]
	// files is what nodes may ask for, likewise.
	files atomic.Pointer[preload.Manifest]

	attempt *attempt
	// history holds all attempts, by number.
	history []*attempt
	// backingOff is true during the wait before a restart.
	backingOff bool
	// final, once set, forbids a restart. It is the job's result unless the attempt has an earlier cause.
	final error
	// hurried says that somebody wants the job gone, so that a stuck reader may not hold it up.
	hurried bool
	// fences counts the lost nodes that may still be ending their ranks.
	fences int
	// lastForward is the signal that was last passed on.
	lastForward forwarded
}

// Run runs the job and closes the fleet. The error has the exit code, and its text is the summary. hurried says
// that somebody wants the job gone, and that the reader of its output has had its time.
func Run(ctx context.Context, config Config) (result *job.Result, hurried bool, err error) {
	id := make([]byte, 6)
	_, _ = rand.Read(id) // never fails
	c := &coordinator{
		Config: config, jobID: hex.EncodeToString(id), input: input.NewSource(config.Stdin), attempt: &attempt{},
		events: make(chan func(), 64), nodes: map[*nodeset.Node]*node{}, noted: map[string]bool{},
		chorus: chorus{log: config.Log, speakers: map[string][]string{}},
	}
	defer c.input.Close()
	over := make(chan struct{})
	defer close(over)
	c.mailbox = queue.New(func(event func()) {
		select {
		case c.events <- event:
		case <-over:
		}
	})
	c.forming, c.stopForming = context.WithCancel(context.WithoutCancel(ctx))
	defer c.stopForming()
	defer context.AfterFunc(ctx, func() {
		c.post(func() { c.hurry(syscall.SIGTERM, fmt.Errorf("the job was cancelled: %w", context.Cause(ctx))) })
	})()
	c.began = time.Now()
	unreadable := c.inherit()
	defer c.listen()()

	report, err := c.openFiles()
	if err = cmp.Or(unreadable, err); err == nil {
		err = c.withTasks(c.runAttempts)
	}
	if err = c.conclude(ctx, err); errors.Is(err, nodeset.ErrDeposed) && report != nil {
		_ = report.Close() // the next coordinator writes it
		report = nil
	}
	c.chorus.flush()
	if c.trace != nil {
		err = addError(err, c.trace.Close())
	}
	result = c.describe(err)
	if report != nil {
		err = addError(err, writeReport(report, result))
	}
	c.dismissNodes(err)
	if err := c.Fleet.Close(); err != nil {
		c.Log.Debug().Err(err).Msg("closing the fleet")
	}
	return result, c.hurried, err
}

// addError appends extra to result, whose exit code it sets only if the job has succeeded.
func addError(result, extra error) error {
	switch {
	case extra == nil:
		return result
	case job.ExitCode(result) == 0:
		return extra
	}
	return job.Errorf(job.ExitCode(result), "%w\ngorun: %w", result, extra)
}

// announce shows a note here and on the nodes that print their own.
func (c *coordinator) announce(note string) {
	c.Log.Warn().Msg(note)
	for _, n := range c.nodes {
		if n.Independent {
			n.peer.Send(nodeproto.TypeNote.Frame(note))
		}
	}
}

// post has the coordinator's goroutine run event. It never blocks.
func (c *coordinator) post(event func()) { c.mailbox.Put(event) }

// await handles all that happens until done holds.
func (c *coordinator) await(done func() bool) {
	for !done() {
		select {
		case event := <-c.events:
			event()
		case received := <-c.Signals.C:
			c.signalled(c.Signals.Classify(received))
		case <-c.alarms.next():
			c.alarms.ring()
		case change, open := <-c.attempt.changes:
			if open {
				c.fleetChanged(change)
			} else {
				c.attempt.changes = nil
			}
		case err := <-c.Console.Failed():
			c.abort(syscall.SIGTERM, err)
		}
	}
}

// abort stops the job for good.
func (c *coordinator) abort(signal syscall.Signal, reason error) {
	c.final = cmp.Or(c.final, reason)
	c.stop(signal, &cause{err: reason})
}

// hurry is abort for when somebody waits for the job to be gone.
func (c *coordinator) hurry(signal syscall.Signal, reason error) {
	c.hurried = true
	c.abort(signal, reason)
	c.abandonQuiet()
	if c.attempt.killed {
		c.kill()
	}
}
