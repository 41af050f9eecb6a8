package coordinator

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/tasks"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Under gorun map the ranks are slots. The job goes on while any is left, and its result is that of the tasks.

// withTasks calls run, with the tasks at hand if the job has any.
func (c *coordinator) withTasks(run func() error) (err error) {
	if c.Spec.Map == nil {
		return run()
	}
	var lines io.Reader = strings.NewReader("")
	if c.Stdin != nil {
		lines = c.Stdin
		if _, err := unix.IoctlGetTermios(int(c.Stdin.Fd()), unix.TCGETS); err == nil {
			c.Log.Warn().Msg("type one line for each task, and then Ctrl-D")
		}
	}
	c.tasks, err = tasks.Open(tasks.Config{
		Spec: c.Spec, Input: lines, Console: c.Console, Warn: func(text string) { c.Log.Warn().Msg(text) },
		Finished: func(result error) { c.post(func() { c.tasksResult = &result }) },
		Failed:   func(err error) { c.post(func() { c.abort(syscall.SIGTERM, err) }) },
	})
	if err != nil {
		return err
	}
	err = run()
	return addError(err, c.tasks.Close())
}

// outlastSlot gives the task of a slot that has ended to another, and reports whether there is any.
func (c *coordinator) outlastSlot(number int) bool {
	if c.tasks == nil {
		return false
	}
	t, why := c.attempt, ""
	n, exit := t.ranks[number].node, t.ranks[number].exit
	if exit.Failed() {
		why = fmt.Sprintf("slot %d (host %s) %v", number, n.name, exit.Exit)
	}
	if n.leaving && !slices.ContainsFunc(t.ranks, func(r rank) bool { return r.node == n && r.exit == nil }) {
		n.peer.Send(nodeproto.TypeWrapUp.Frame(wire.None{})) // it need not wait for the other nodes' tasks
	}
	if t.cause == nil { // otherwise the other slots are ending too
		c.tasks.Lost(number, why)
	}
	if why != "" && t.running > 0 {
		c.Log.Warn().Msgf("%s; the other slots go on", why)
	}
	return t.running > 0
}

// hasOtherSlots reports whether the job has tasks, and can go on with them on other nodes than n.
func (c *coordinator) hasOtherSlots(n *node) bool {
	return c.tasks != nil && c.attempt.cause == nil && slices.ContainsFunc(c.attempt.ranks, func(r rank) bool {
		return r.node != n && !r.node.leaving && r.exit == nil && !r.lost
	})
}

// outlastNode gives the tasks of a lost node to the others. A node that was silent first gets the time to end them.
func (c *coordinator) outlastNode(n *node, silent bool) {
	t := c.attempt
	var wait time.Duration
	if silent {
		c.fence(n)
		wait = n.peer.FenceTime()
	}
	if !n.leaving {
		c.Log.Warn().Msgf("%v; its tasks run elsewhere", n.lost)
	}
	c.alarms.set(wait, func() {
		for number, r := range t.ranks {
			if t.active && r.node == n {
				c.tasks.Lost(number, n.lost.Error())
			}
		}
	})
}

// tasksDone reports whether every task has a result. If not, the attempt that has ended has failed.
func (c *coordinator) tasksDone() bool {
	if t := c.attempt; c.tasks != nil && c.tasksResult == nil && t.cause == nil {
		t.cause = &cause{err: job.Errorf(job.ExitInternal, "no slot is left for the remaining tasks")}
	}
	return c.tasksResult != nil
}
