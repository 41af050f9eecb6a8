package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// TestMain also plays the keeper and the agent, since they take over their process.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) == 3 && os.Args[1] == spawn.KeeperCommand:
		os.Exit(job.ExitCode(Keep(os.Args[2])))
	case len(os.Args) == 3 && os.Args[1] == spawn.Command:
		os.Exit(job.ExitCode(Serve(context.Background(), os.Args[2])))
	}
	os.Exit(m.Run())
}

const deadline = time.Minute

// coordinator is a fake one, with a real agent.
type coordinator struct {
	*testing.T
	*nodeproto.Peer
	frames chan wire.Frame
	ended  error // valid once frames is closed
	dir    string
	output strings.Builder
}

func newCoordinator(t *testing.T) *coordinator {
	t.Parallel()
	stream, err := spawn.Start(spawn.Options{Gorun: "/proc/self/exe"})
	if err != nil {
		t.Fatal(err)
	}
	c := &coordinator{T: t, Peer: nodeproto.NewPeer(stream), frames: make(chan wire.Frame, 1000), dir: t.TempDir()}
	t.Cleanup(c.Close)
	go func() {
		defer close(c.frames)
		c.ended = c.Serve(nodeproto.Untimed, func(f wire.Frame) error {
			c.frames <- f
			return nil
		})
	}()
	return c
}

// expect returns the next such message, and keeps the output that comes before it.
func expect[Body any](c *coordinator, message wire.Message[Body]) (body Body) {
	c.Helper()
	for overdue := time.After(deadline); ; {
		select {
		case f, open := <-c.frames:
			switch {
			case !open:
				c.Fatalf("no %s message: %v", message, c.ended)
			case nodeproto.TypeOutput.Is(f):
				c.output.Write(f.Payload)
			case message.Is(f):
				if err := f.Decode(&body); err != nil {
					c.Fatal(err)
				}
				return body
			}
		case <-overdue:
			c.Fatalf("no %s message; the ranks printed %q", message, c.output.String())
		}
	}
}

// expectEnd checks the reason for the end of the stream.
func (c *coordinator) expectEnd(want string) {
	c.Helper()
	defer time.AfterFunc(deadline, c.Close).Stop()
	for range c.frames {
	}
	if !strings.Contains(c.ended.Error(), want) {
		c.Errorf("the stream ended with %q, want %q", c.ended, want)
	}
}

// start has the agent run a program as the ranks of a job on one node.
func (c *coordinator) start(size int, args ...string) {
	c.Helper()
	spec := job.Defaults()
	spec.Programs = []job.Program{{Args: args, Ranks: size}}
	spec.Dir, spec.Environ = job.Text(c.dir), []string{"PATH=/usr/bin:/bin"}
	c.Send(nodeproto.TypeSurvey.Frame(nodeproto.Survey{Version: nodeproto.Version, Spec: &spec}))
	if failure := expect(c, nodeproto.TypeSurveyed).Error; failure != nil {
		c.Fatal(failure)
	}
	node := jobplan.PlacedNode{Name: "here"}
	for rank := range size {
		node.Ranks = append(node.Ranks, rank)
	}
	plan := jobplan.Plan{Size: size, Nodes: []jobplan.PlacedNode{node}, ProgramSizes: []int{size}, Backend: "shm"}
	c.Send(nodeproto.TypeStart.Frame(nodeproto.Start{
		Attempt: jobplan.Attempt{JobID: "test" + filepath.Base(filepath.Dir(c.dir)), MasterAddr: "127.0.0.1"},
	}).With(0, nodeproto.EncodePlan(plan)))
}

func (c *coordinator) exits(count int) map[int]nodeproto.Exited {
	c.Helper()
	exits := map[int]nodeproto.Exited{}
	for range count {
		exited := expect(c, nodeproto.TypeExited)
		exits[exited.Rank] = exited
	}
	return exits
}

func (c *coordinator) wrapUp() nodeproto.Done {
	c.Helper()
	c.Send(nodeproto.TypeWrapUp.Frame(wire.None{}))
	return expect(c, nodeproto.TypeDone)
}

func (c *coordinator) await(what string, holds func() bool) {
	c.Helper()
	for began := time.Now(); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > deadline {
			c.Fatalf("gave up waiting for %s", what)
		}
	}
}

// pid waits for a file in which a rank has written a pid.
func (c *coordinator) pid(name string) (pid int) {
	c.Helper()
	c.await("the file "+name, func() bool {
		text, _ := os.ReadFile(filepath.Join(c.dir, name))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(text)))
		return pid != 0
	})
	return pid
}

func alive(pid int) bool {
	info, exists := process.Inspect(pid)
	return exists && !info.Dying
}

func TestEachRankReportsItsOwnEnd(t *testing.T) {
	c := newCoordinator(t)
	for attempt := range 2 {
		c.output.Reset()
		c.start(3, "sh", "-c", `echo "rank $RANK" >&2; [ $RANK = 2 ] && kill -KILL $$; exit $((RANK * 7))`)
		exits := c.exits(3)
		for rank, want := range []int{0, 7, 137} {
			if got := exits[rank]; got.Exit.Code() != want || got.Stopped || got.Exit.PID == 0 {
				t.Errorf("attempt %d, rank %d: got %+v, want code %d", attempt, rank, got, want)
			}
		}
		var lastLines []string
		for _, found := range c.wrapUp().Remains {
			lastLines = append(lastLines, found.LastLines...)
		}
		if got := strings.Join(lastLines, ", "); got != "rank 1, rank 2" {
			t.Errorf("the failed ranks' last lines are %q", got)
		}
		for rank := range 3 {
			if !strings.Contains(c.output.String(), fmt.Sprintf("rank %d\n", rank)) {
				t.Errorf("the output %q lacks rank %d", c.output.String(), rank)
			}
		}
	}
}

func TestARankThatCannotStartFailsTheJobAndStillExits(t *testing.T) {
	c := newCoordinator(t)
	c.start(1, "true", strings.Repeat("x", 4<<20))
	failure := expect(c, nodeproto.TypeFailed)
	if failure.Code != 126 || !strings.Contains(failure.Message, "shorten the arguments") {
		t.Errorf("got %+v", failure)
	}
	if exited := c.exits(1)[0]; exited.Exit.PID != 0 || exited.Failed() {
		t.Errorf("got %+v", exited)
	}
	c.wrapUp()
}

func TestStopLeavesRanksTheirGraceUntilKill(t *testing.T) {
	c := newCoordinator(t)
	c.start(2, "sh", "-c", `[ $RANK = 1 ] && trap 'echo $$ >saved' TERM
		echo $$ >pid.$RANK; while :; do sleep .02; done`)
	c.pid("pid.0")
	c.pid("pid.1")
	c.Send(nodeproto.TypeStop.Frame(syscall.SIGTERM))
	if got := expect(c, nodeproto.TypeExited); got.Rank != 0 || got.Exit.Code() != 143 || !got.Stopped {
		t.Errorf("after the stop: %+v", got)
	}
	if !alive(c.pid("saved")) {
		t.Error("the rank that handles SIGTERM has ended")
	}
	c.Send(nodeproto.TypeKill.Frame(false))
	if got := expect(c, nodeproto.TypeExited); got.Rank != 1 || got.Exit.Code() != 137 || !got.Stopped {
		t.Errorf("after the kill: %+v", got)
	}
}

func TestAForwardedSignalReachesTheRanks(t *testing.T) {
	c := newCoordinator(t)
	c.start(1, "sh", "-c", `trap 'exit 5' USR1; echo $$ >pid; while :; do sleep .02; done`)
	c.pid("pid")
	c.Send(nodeproto.TypeForward.Frame(syscall.SIGUSR1))
	if got := c.exits(1)[0]; got.Exit.Code() != 5 || got.Stopped {
		t.Errorf("got %+v", got)
	}
}

func TestLeftoversGetSIGTERMAndThenSIGKILL(t *testing.T) {
	c := newCoordinator(t)
	c.start(1, "sh", "-c", `setsid sh -c 'trap "echo $$ >told" TERM; echo $$ >daemon; while :; do sleep .02; done' &
		until [ -s daemon ]; do sleep .02; done`)
	c.exits(1)
	c.Send(nodeproto.TypeWrapUp.Frame(wire.None{}))
	daemon := c.pid("told")
	c.Send(nodeproto.TypeKill.Frame(false))
	expect(c, nodeproto.TypeDone)
	if alive(daemon) {
		t.Error("the daemon has outlived the attempt")
	}
}

func TestAFilterPassesOnTheLastLinesOfAStoppedRank(t *testing.T) {
	c := newCoordinator(t)
	c.start(1, "bash", "-c", `exec > >(echo $BASHPID >filter; exec sort); trap 'echo goodbye; exit' TERM
		echo $$ >pid; while :; do sleep .02; done`)
	c.pid("filter")
	c.pid("pid")
	c.Send(nodeproto.TypeStop.Frame(syscall.SIGTERM))
	c.exits(1)
	c.wrapUp()
	if !strings.Contains(c.output.String(), "goodbye\n") {
		t.Errorf("the output is %q", c.output.String())
	}
}

const withDaemon = `trap '' TERM; setsid sleep 600 & echo $! >daemon; echo $PPID >agent; echo $$ >rank; wait`

func TestClosingTheStreamLeavesNothing(t *testing.T) {
	c := newCoordinator(t)
	c.start(1, "sh", "-c", withDaemon)
	pids := []int{c.pid("daemon"), c.pid("agent"), c.pid("rank")}
	c.Close()
	for i, pid := range pids {
		if alive(pid) {
			t.Errorf("process %d of %v is left", i, pids)
		}
	}
}

func TestTheKeeperSweepsAfterAKilledAgent(t *testing.T) {
	c := newCoordinator(t)
	c.start(1, "sh", "-c", withDaemon)
	daemon, agent := c.pid("daemon"), c.pid("agent")
	if err := syscall.Kill(agent, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	c.await("the daemon's end", func() bool { return !alive(daemon) })
	c.expectEnd(fmt.Sprintf("its agent (pid %d) was killed by SIGKILL", agent))
}

func TestAnotherVersionIsRefused(t *testing.T) {
	c := newCoordinator(t)
	for _, version := range []int{nodeproto.Version - 1, nodeproto.Version + 1} {
		c.Send(nodeproto.TypeSurvey.Frame(nodeproto.Survey{Version: version, Spec: new(job.Defaults())}))
		failure := expect(c, nodeproto.TypeSurveyed).Error
		if failure == nil || !strings.Contains(failure.Message, "install the same version") {
			t.Errorf("version %d: got %v", version, failure)
		}
	}
}

func TestAStartWithoutASurveyEndsTheAgent(t *testing.T) {
	c := newCoordinator(t)
	plan := nodeproto.EncodePlan(jobplan.Plan{Nodes: make([]jobplan.PlacedNode, 1)})
	c.Send(nodeproto.TypeStart.Frame(nodeproto.Start{}).With(0, plan))
	c.expectEnd("exited with status 125")
}
