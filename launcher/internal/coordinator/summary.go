package coordinator

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// result returns nil if the attempt succeeded, and else its summary with the job's exit code.
func (t *attempt) result() error {
	if t.cause == nil {
		return nil
	}
	err, named := t.cause.err, t.failedRank()
	if err == nil {
		exit := t.ranks[named].exit
		err = job.Errorf(exit.Exit.Code(), "%s %v after %v", t.nameRank(named), exit.Exit, rounded(exit.Elapsed))
	}
	if t.blamedRank() != named {
		err = fmt.Errorf("%s%w", t.nameAbsent(), err)
	}
	var s summary
	if named != noRank {
		t.explain(&s, named)
	}
	s.WriteString(t.cause.findings)
	t.listOthers(&s, named)
	return fmt.Errorf("%w%s", err, &s)
}

// summary holds the indented lines below an error.
type summary struct{ strings.Builder }

func (s *summary) line(format string, args ...any) { fmt.Fprintf(s, "\n  "+format, args...) }

func (t *attempt) nameRank(number int) string {
	r := &t.ranks[number]
	if r.exit == nil || r.exit.Exit.PID == 0 {
		return fmt.Sprintf("rank %d (host %s)", number, r.node.name)
	}
	return fmt.Sprintf("rank %d (host %s, pid %d)", number, r.node.name, r.exit.Exit.PID)
}

// explain adds what is known of why a rank failed.
func (t *attempt) explain(s *summary, number int) {
	r := &t.ranks[number]
	if r.culprit != noRank {
		if exit := t.ranks[r.culprit].exit; exit != nil && !exit.Stopped {
			s.line("it failed because of %s, which %v", t.nameRank(r.culprit), exit.Exit)
		} else {
			s.line("it failed because of %s", t.nameRank(r.culprit))
		}
	}
	if len(r.remains.LastLines) > 0 {
		s.line("its last lines on stderr:")
		for _, line := range r.remains.LastLines {
			s.line("  | %s", printable(line))
		}
	}
	if len(r.remains.Crash) > 0 {
		s.line("the Python stack of the crash, innermost first:")
		for _, frame := range r.remains.Crash {
			s.line("  %s", printable(frame))
		}
	}
	if r.remains.Error != "" {
		s.line("it recorded: %s", printable(r.remains.Error))
		earliest := number
		for other := range t.ranks {
			remains := t.ranks[other].remains
			if remains.Error != "" && remains.ErrorTime.Before(t.ranks[earliest].remains.ErrorTime) {
				earliest = other
			}
		}
		if earliest != number {
			s.line("before that, rank %d recorded: %s", earliest, printable(t.ranks[earliest].remains.Error))
		}
	}
	for _, path := range []string{r.remains.Log, r.remains.ErrorFile} {
		if path != "" {
			s.line("see %s", path)
		}
	}
	if advice := hint(r); advice != "" {
		s.line("hint: %s", advice)
	}
}

// hint returns the usual reason for a rank's kind of end, if there is one.
func hint(r *rank) string {
	if r.exit == nil || !r.exit.Failed() {
		return ""
	}
	// A wrapper script reports its program's signal as 128 and more.
	switch syscall.Signal(r.exit.Exit.Code() - job.ExitSignal) {
	case syscall.SIGKILL:
		return fmt.Sprintf("gorun did not send this SIGKILL; the kernel does when a node or cgroup is out of memory "+
			"(see dmesg; the rank's peak was %d MiB)", r.exit.Exit.PeakMemory>>20)
	case syscall.SIGBUS:
		return "a bus error usually means that /dev/shm is full (in Docker, raise --shm-size), " +
			"or that a mapped file was truncated"
	case syscall.SIGILL:
		return "the program, or one of its libraries, may be built for a newer CPU than this node's"
	case syscall.SIGXCPU:
		return "the rank has used up its CPU time (ulimit -t)"
	case syscall.SIGXFSZ:
		return "the rank has reached the limit on a file's size (ulimit -f)"
	}
	text := strings.ToLower(strings.Join(r.remains.LastLines, "\n") + r.remains.Error)
	mentions := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
	}
	switch {
	case mentions("out of memory", "memoryerror", "bad_alloc", "cannot allocate memory"):
		return "the rank ran out of memory: lower the batch size, or the number of ranks on a node or device"
	case mentions("bdbquit"):
		return "a debugger has quit, as it does without input: to use it, give --stdin attach and call gorun attach"
	case mentions("mca_pml_base_open() failed", "on ompi_pml failed"):
		return "if Open MPI has no PMIx server, --mpi pmix starts one, or says why it cannot"
	case mentions("write_line failure : bad file descriptor"):
		return "a wrapper has closed descriptor 29, by which MPICH finds its peers: add -pmi-port"
	case mentions("does not support recursive calls"):
		return "Open MPI 4's mpirun does not start inside an MPI job: add --mpi none"
	case mentions("eaddrinuse", "address already in use"):
		return "another process has the port; without --master-port, gorun picks a free one; " +
			"in torchrun's style, a program that binds MASTER_PORT needs -x TORCHELASTIC_USE_AGENT_STORE=False"
	}
	return ""
}

// listOthers says how the other ranks ended.
func (t *attempt) listOthers(s *summary, named int) {
	byOutcome := map[job.Outcome][]int{}
	for number := range t.ranks {
		if number != named {
			outcome := t.outcome(number)
			byOutcome[outcome] = append(byOutcome[outcome], number)
		}
	}
	killed := "killed by gorun"
	if t.graceWasTooShort {
		killed += " when the grace period (--grace) ended"
	}
	list := func(outcome job.Outcome, text string) {
		if ranks := byOutcome[outcome]; len(ranks) > 0 && len(byOutcome[job.RankNotStarted]) < len(t.ranks) {
			s.line("%s: %s", text, textio.NameRanks(ranks))
		}
	}
	list(job.RankFailed, "also failed")
	list(job.RankLost, "lost with their host")
	list(job.RankStopped, "stopped by gorun")
	list(job.RankKilled, killed)
	list(job.RankUnkillable, "still there after SIGKILL, waiting in a driver or a file system")
	list(job.RankNotStarted, "not started")
}

func (t *attempt) outcome(number int) job.Outcome {
	switch r := &t.ranks[number]; {
	case r.lost:
		return job.RankLost
	case r.exit == nil:
		return job.RankUnkillable
	case r.exit.Exit.PID == 0:
		return job.RankNotStarted
	case r.exit.Failed():
		return job.RankFailed
	case !r.exit.Stopped:
		return job.RankSucceeded
	case t.killed && r.exit.Exit.Status.Signal() == syscall.SIGKILL:
		return job.RankKilled
	}
	return job.RankStopped
}

var escapeSequence = textio.Pattern(`\x1b\[[0-9;?]*[A-Za-z]`)

// printable keeps a rank's text from moving the cursor or changing the terminal's state.
func printable(text string) string {
	const maxLine = 500
	text = escapeSequence().ReplaceAllString(text, "")
	if len(text) > maxLine {
		text = text[:maxLine] + "..."
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' {
			return ' '
		}
		return r
	}, text)
}

func rounded(d time.Duration) time.Duration {
	if d < 10*time.Second {
		return d.Round(time.Millisecond)
	}
	return d.Round(time.Second)
}
