package coordinator

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// blameTimeout is how long a rank that has been blamed gets to fail by itself.
	blameTimeout = time.Second
	// lostPeerTimeout takes its place when torch has lost a peer, since Python closes sockets long before it exits.
	lostPeerTimeout = 5 * time.Second
)

// cause is why an attempt was stopped.
type cause struct {
	// err is the reason, unless that is a rank's exit.
	err error
	// ofRank says that rank is to blame.
	ofRank bool
	rank   int
	// node is to blame, if no rank is.
	node *node
	// planned, if set, says why the ranks restart though nothing has failed.
	planned string

	// hang asks for a look at the ranks before they are stopped, which gives the rest.
	hang   bool
	stacks []stack.Group
	// findings are lines for the summary.
	findings string
	// absent holds the ranks that rank waited for in vain, and missed the operation that they did not come to.
	absent []int
	missed string
}

// blame records that a call of rank failed because of culprit.
func (t *attempt) blame(rank, culprit int) {
	if t.hasRank(rank) && t.hasRank(culprit) && t.ranks[rank].culprit == noRank {
		t.ranks[rank].culprit = culprit
	}
}

// traceBlame follows blame from the first failure, and returns the last rank on
// the way that has failed. pending says that the way ends at one that still runs.
func (t *attempt) traceBlame() (root int, pending bool) {
	first := slices.IndexFunc(t.failures, func(number int) bool { return t.symptom(number) != nodeproto.LostPeer })
	if first < 0 { // the peer may be one that has left with status 0
		return t.failures[0], t.running > 0 && t.running+len(t.failures) == len(t.ranks)
	}
	root = t.failures[first]
	seen := map[int]bool{root: true}
	for next := t.ranks[root].culprit; next != noRank && !seen[next]; next = t.ranks[next].culprit {
		seen[next] = true
		exit := t.ranks[next].exit
		if pending = exit == nil; !pending && exit.Failed() {
			root = next
		}
	}
	return root, pending
}

// judge stops the job if a rank has failed. A victim often exits before its
// culprit, whose exit code would be lost if it were stopped now; so it waits a little, unless final.
func (c *coordinator) judge(final bool) {
	t := c.attempt
	if t.cause != nil || len(t.failures) == 0 {
		return
	}
	if t.keepGoing && !final {
		c.announceFailure()
		return
	}
	root, pending := t.traceBlame()
	if final || !pending {
		t.blameWait.cancel()
		c.stop(syscall.SIGTERM, &cause{ofRank: true, rank: root, hang: t.symptom(root) == nodeproto.TimedOut})
	} else if t.blameWait == nil {
		timeout := blameTimeout
		if t.symptom(root) == nodeproto.LostPeer {
			timeout = lostPeerTimeout
		}
		t.blameWait = c.alarms.set(timeout, func() {
			if t.active {
				c.judge(true)
			}
		})
	}
}

// announceFailure tells of an attempt's first failure at once, as the summary may be hours away.
func (c *coordinator) announceFailure() {
	if t := c.attempt; t.running > 0 && !t.announced {
		t.announced = true
		first := t.failures[0]
		c.announce(fmt.Sprintf("%s %v; the other ranks go on (--keep-going)",
			t.nameRank(first), t.ranks[first].exit.Exit))
	}
}

// servicesFailed handles MPI_Abort, deadlocks and collective time-outs.
func (c *coordinator) servicesFailed(failure service.Failure) {
	c.attempt.halt(failure.Waited)
	c.stop(syscall.SIGTERM, &cause{
		err:    &job.Error{Code: failure.Code, Message: failure.Message},
		ofRank: c.attempt.hasRank(failure.Rank) && len(c.attempt.failures) == 0, rank: failure.Rank,
		stacks: failure.Stacks,
	})
}

// crashes are the signals that a rank hardly gets because another has failed.
var crashes = []syscall.Signal{syscall.SIGKILL, syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGILL, syscall.SIGFPE}

// crashed reports whether the rank has died of something that no other rank is the cause of.
func (r *rank) crashed() bool {
	return r.exit != nil && r.exit.Failed() && slices.Contains(crashes, r.exit.Exit.Status.Signal()) &&
		r.culprit == noRank
}

// failedRank returns the rank that the attempt's failure is put down to, or noRank.
// A crashed process closes its sockets long before it can be reaped, so its peers
// may exit first: a crash that began before gorun stopped the ranks goes before a plain exit.
func (t *attempt) failedRank() int {
	if t.cause == nil || !t.cause.ofRank {
		return noRank
	}
	if t.cause.err == nil && !t.ranks[t.cause.rank].exit.Exit.Status.Signaled() {
		for _, number := range t.failures {
			r := &t.ranks[number]
			unrelated := t.keepGoing && r.ended.Sub(t.firstFailure) > blameTimeout
			if r.crashed() && !unrelated {
				return number
			}
		}
	}
	return t.cause.rank
}
