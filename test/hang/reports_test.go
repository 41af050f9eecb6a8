package hang

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/process/stack"
	"github.com/gorun-hpc/gorun/internal/testutil"
)

// late has ranks 0 and 2 wait for rank 1.
const late = `echo ready $GORUN_JOB_ID $$; [ $GORUN_RANK = 1 ] && exec sleep 600; exec "$0" barrier`

func startLate(t *testing.T, flags ...string) *running {
	t.Parallel()
	return start(t, slices.Concat(flags, layout(t, 2), []string{"sh", "-c", late, gorun(t)})...)
}

func TestTimeoutShowsEveryFrameOnRequest(t *testing.T) {
	t.Parallel()
	j := start(t, "--timeout", "5", "--get-stack-traces", "-np", "2", "sleep", "600")
	_, stacks := j.end(124, `timed out after 5s \(--timeout\)\n  stacks:\n    ranks 0-1: sleeping in clock_nanosleep\n`)
	if len(stacks) != 1 || strings.Count(j.read("output"), " in ") != 1+len(stacks[0].Stack.Frames) {
		t.Errorf("the report has\n%s\nand the summary\n%s", stack.Format(stacks, true), j.read("output"))
	}
}

func TestCollectiveTimeoutCarriesStacks(t *testing.T) {
	j := startLate(t, "--collective-timeout", "3")
	report, stacks := j.end(124, `waiting for rank 1\n(.*\n)+  stacks:\n    rank 1 \(sleep, pid \d+\): .*<== differs`)
	if *report.FailedRank != 1 || !stacks[0].Odd || !slices.Equal(stacks[0].Ranks, []int{1}) {
		t.Errorf("rank %d is blamed, with\n%s", *report.FailedRank, stack.Format(stacks, false))
	}
}

func TestInspectOff(t *testing.T) {
	j := startLate(t, "--inspect", "off")
	j.ready(3)
	j.ask("stacks").Want(1, "started with --inspect off")
	for _, flag := range []string{"--timeout", "--collective-timeout"} {
		j = start(t, "--inspect", "off", flag, "1", "-np", "3", "sh", "-c", late, gorun(t))
		if _, stacks := j.end(124); stacks != nil || strings.Contains(j.read("output"), "stacks") {
			t.Errorf("%s:\n%s", flag, j.read("output"))
		}
	}
	start(t, "--inspect", "off", "-np", "1", "printenv", "PYTHONFAULTHANDLER").end(1)
	testutil.Command{}.Gorun(t, "--inspect", "off", "--get-stack-traces", "true").Want(2, "conflicts with --inspect")
}

func TestStacksNamesRanksThatHaveEnded(t *testing.T) {
	t.Parallel()
	j := start(t, "-np", "3", "sh", "-c", `echo ready $GORUN_JOB_ID $$; [ $GORUN_RANK = 1 ] || exec sleep 600`)
	j.ready(3)
	j.await(func() string {
		text := j.ask("stacks").Want(0).Stdout
		if strings.Contains(text, "\nranks 0,2: sleeping") && strings.Contains(text, "\nrank 1: not running") {
			return ""
		}
		return text
	})
	j.ask("stacks", "--nonsense").Want(2, "usage: gorun stacks")
}

func TestWatchRedrawsUntilTheJobEnds(t *testing.T) {
	j := startLate(t)
	j.ready(3)
	watch := "stty rows 24; " + gorun(t) + " status " + j.id + " --watch"
	watcher := start(t, "-np", "1", testutil.Program(t, "script"), "-qec", watch, "/dev/null")
	// A heading, the table's own and three ranks are five lines.
	watcher.await(func() string {
		if !strings.Contains(watcher.read("output"), "h"+strings.Repeat("\x1b[A", 5)+"\r\x1b[J\x1b[?7ljob "+j.id) {
			return "nothing is redrawn"
		}
		return ""
	})
	j.must(j.cmd.Process.Signal(syscall.SIGTERM))
	watcher.end(0)
}

func TestAPythonCrashShowsItsStack(t *testing.T) {
	t.Parallel()
	const program = `
import os, signal, sys, threading, time
def inner(): os.kill(os.getpid(), int(sys.argv[1]))
for _ in range(20): threading.Thread(target=time.sleep, args=[600], daemon=True).start()
print("last words", file=sys.stderr)
inner()`
	for version, signal := range map[string]string{"3.10": "11", "3.12": "6", "3.14": "11", "3.14t": "6"} {
		python := testutil.Peer(t, "python"+version+"/bin/python")
		report, _ := start(t, "-np", "1", python, "-c", program,
			signal).end(map[string]int{"11": 139, "6": 134}[signal],
			`\| last words\n.*Fatal Python error.*\n  the Python stack.*\n.*line 3 in inner\n.*line 6 in <module>\n`)
		if frames := report.Ranks[0].PythonStack; len(frames) != 2 {
			t.Errorf("%s: the report has %q", version, frames)
		}
	}
}

// In these jobs a shell says what Gloo would. The first rank to exit has only lost the one that matters.
func TestARankThatLostItsPeerIsNotBlamed(t *testing.T) {
	t.Parallel()
	const script = `
case $GORUN_RANK in
2) echo $$ >pid; echo "RuntimeError: [gloo/transport/tcp/pair.cc:1] Connection closed by peer" >&2; exit 4 ;;
0) until [ -s pid ] && [ ! -e /proc/$(cat pid) ]; do sleep .02; done; sleep .2; printf "$0" >&2; exit 3 ;;
esac
exec sleep 600`
	const traceback = "Traceback (most recent call last):\n"
	const timedOut = traceback + "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:1] Timed out waiting 9ms\n"
	const chain = "\nDuring handling of the above exception, another exception occurred:\n\n"
	for said, blamed := range map[string]int{
		"ValueError\n": 0,
		"TimeoutError: Timed out waiting for S3\n": 0,
		timedOut:                            1,
		timedOut + traceback + "KeyError\n": 0,
		timedOut + chain + traceback + "KeyError\n": 1,
	} {
		report, stacks := start(t, "-np", "3", "sh", "-c", script, said).end(3, "also failed: rank 2")
		if *report.FailedRank != blamed || (stacks != nil) != (blamed == 1) {
			t.Errorf("after %q, rank %d is blamed, with %d stacks", said, *report.FailedRank, len(stacks))
		}
	}
}
