package coordinator

import (
	"context"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/signals"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// exited is a wait status. That of a process which a signal has killed is the signal's number.
func exited(code int) syscall.WaitStatus { return syscall.WaitStatus(code << 8) }

// fakeAgent plays a node with one rank, which runs until it is told to end.
type fakeAgent struct {
	// started, if set, is called for each attempt.
	started func(a *fakeAgent, attempt int)
	// deaf makes the rank ignore all but a kill.
	deaf bool
	// sick is how many health checks it fails.
	sick int

	peer    *nodeproto.Peer
	rank    int
	running bool
	// stops lists the signals that it was told to pass on, and finish is the job's result.
	stops  []syscall.Signal
	finish job.Error
}

func (a *fakeAgent) exit(status syscall.WaitStatus, stopped bool) {
	if a.running {
		a.running = false
		exit := process.Exit{PID: 100 + a.rank, Status: status}
		a.peer.Send(nodeproto.TypeExited.Frame(nodeproto.Exited{Rank: a.rank, Exit: exit, Stopped: stopped}))
	}
}

func (a *fakeAgent) serve() {
	router := wire.Router{
		nodeproto.TypeSurvey.Do(func() {
			reply := nodeproto.Surveyed{Survey: jobplan.Survey{CPUs: []int{0}}}
			if a.sick > 0 {
				a.sick--
				reply.Unhealthy = &nodeproto.Unhealthy{How: "exited with status 1", LastLines: []string{"no GPU"}}
			}
			a.peer.Send(nodeproto.TypeSurveyed.Frame(reply))
		}),
		nodeproto.TypeStart.To(func(start nodeproto.Start) {
			a.rank, a.running = start.Node, true
			if a.started != nil {
				a.started(a, start.Attempt.Number)
			}
		}),
		nodeproto.TypeStop.To(func(signal syscall.Signal) {
			a.stops = append(a.stops, signal)
			if !a.deaf {
				a.exit(syscall.WaitStatus(signal), true)
			}
		}),
		nodeproto.TypeKill.Do(func() { a.exit(syscall.WaitStatus(syscall.SIGKILL), true) }),
		nodeproto.TypeWrapUp.Do(func() { a.peer.Send(nodeproto.TypeDone.Frame(nodeproto.Done{})) }),
		nodeproto.TypeFinish.To(func(result job.Error) {
			a.finish = result
			a.peer.Close()
		}),
	}
	_ = a.peer.Serve(nodeproto.Untimed, func(f wire.Frame) error {
		_ = router.Dispatch(f) // it has no use for the other messages
		return nil
	})
}

// rig is a job with a rank on each of its agents, which are named a, b and so on. It is its own fleet.
type rig struct {
	spec    job.Spec
	agents  []*fakeAgent
	nodes   []*nodeset.Node
	changes chan nodeset.Change
	// fewest is how many nodes the job can shrink to, or 0.
	fewest  int
	signals *signals.Watcher
}

func newRig(agents ...*fakeAgent) *rig {
	r := &rig{
		spec: job.Defaults(), agents: agents,
		changes: make(chan nodeset.Change, 1), signals: signals.NewWatcher(nil, nil, nil),
	}
	r.spec.Programs = []job.Program{{Args: []string{"program"}, Ranks: len(agents)}}
	r.spec.Output.Stdin, r.spec.Failure.Inspect = job.StdinNone, "off"
	return r
}

func (r *rig) Form(context.Context, int) ([]*nodeset.Node, error) { return r.nodes, nil }
func (r *rig) Changes() <-chan nodeset.Change                     { return r.changes }
func (r *rig) Close() error                                       { return nil }

func (r *rig) Replace(bad []*nodeset.Node) bool {
	if r.fewest == 0 || len(r.nodes)-len(bad) < r.fewest {
		return false
	}
	r.nodes = slices.DeleteFunc(r.nodes, func(n *nodeset.Node) bool { return slices.Contains(bad, n) })
	return true
}

// run checks the job's exit code and how each rank of the last attempt ended. It returns the summary too.
func (r *rig) run(t *testing.T, code int, want ...job.Outcome) (*job.Result, string) {
	t.Helper()
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer null.Close()
	var serving sync.WaitGroup
	for i, a := range r.agents {
		near, far := net.Pipe()
		a.peer = nodeproto.NewPeer(far)
		r.nodes = append(r.nodes, &nodeset.Node{Host: job.Host{Name: string(rune('a' + i)), Slots: 1}, Stream: near})
		serving.Go(a.serve)
	}
	result, _, err := Run(t.Context(), Config{
		Spec: &r.spec, Fleet: r, Stdin: null, Console: output.NewConsole(null, null),
		Signals: r.signals, Log: zerolog.Nop(),
	})
	serving.Wait()
	var got []job.Outcome
	for _, rank := range result.Ranks {
		got = append(got, rank.Outcome)
	}
	if job.ExitCode(err) != code || result.ExitCode != code || !slices.Equal(got, want) {
		t.Fatalf("got %v with code %d (%v), want %v with code %d", got, result.ExitCode, err, want, code)
	}
	if err == nil {
		return result, ""
	}
	return result, err.Error()
}
