// Package simulated stands in for a node's agent and ranks, so that one machine can show what a coordinator does
// with a thousand nodes. It starts no process, but says what real ones say, and has its real part in package relay.
// Only tests and benchmarks use it.
package simulated

import (
	"context"
	"fmt"
	"io"
	"sync"
	"syscall"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/queue"
	"github.com/gorun-hpc/gorun/launcher/internal/relay"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/watchdog"
)

// Agent is a simulated node.
type Agent struct {
	// Program is what each rank does before it waits to be stopped.
	Program func(*Rank)

	peer    *nodeproto.Peer
	node    *service.Node
	ranks   []*Rank
	exiting sync.Mutex
}

// Rank is a simulated rank.
type Rank struct {
	Number int

	node   *service.Node
	agent  *Agent
	exited bool
}

// Serve returns when the job has ended.
func (a *Agent) Serve(stream io.ReadWriteCloser) {
	a.peer = nodeproto.NewPeer(stream)
	defer a.peer.Close()
	routes := wire.Router{
		nodeproto.TypeSurvey.To(a.survey),
		nodeproto.TypeStart.To(a.start),
		nodeproto.TypeStop.To(func(signal syscall.Signal) {
			for _, r := range a.ranks {
				r.exit(syscall.WaitStatus(signal))
			}
		}),
		nodeproto.TypeWrapUp.Do(func() { a.peer.Send(nodeproto.TypeDone.Frame(nodeproto.Done{})) }),
		nodeproto.TypeFinish.Do(a.peer.Close),
		service.TypeAnswer.Handle(func(answer service.Answer, f wire.Frame) error { return a.node.Settle(answer, f) }),
		watchdog.TypePoll.To(a.report),
	}
	inbox := queue.New(func(f wire.Frame) { _ = routes.Dispatch(f) }) // it has no use for the other messages
	branch := relay.NewNode(a.peer.Send, inbox.Put)
	defer branch.Close()
	_ = a.peer.Serve(nodeproto.TimedOnceHeard, branch.Receive) // any end is the job's
}

func (a *Agent) survey(request nodeproto.Survey) {
	a.peer.SetTimeout(request.NodeTimeout)
	var found jobplan.Survey
	for cpu := range 128 {
		found.CPUs = append(found.CPUs, cpu)
	}
	a.peer.Send(nodeproto.TypeSurveyed.Frame(nodeproto.Surveyed{Survey: found}))
}

// start leaves the plan unread, since one machine would do that work of every node in turn.
func (a *Agent) start(start nodeproto.Start) {
	a.node, a.ranks = service.NewNode(context.Background(), &service.Job{}, start.Node, a.peer.Send), nil
	for _, number := range start.Ranks {
		r := &Rank{Number: number, node: a.node, agent: a}
		a.ranks = append(a.ranks, r)
		go a.Program(r)
	}
}

func (a *Agent) report(poll int) {
	report := watchdog.Report{Poll: poll}
	for _, r := range a.ranks {
		report.Ranks = append(report.Ranks, agentapi.RankStatus{Rank: r.Number, State: watchdog.Running})
	}
	a.peer.Send(watchdog.TypeReport.Frame(report))
}

// Print writes a line on the rank's standard output.
func (r *Rank) Print(words ...any) {
	r.agent.peer.Send(nodeproto.OutputFrame(output.Chunk{Channel: output.Stdout, Data: fmt.Appendln(nil, words...)}))
}

// Exchange gives data to all ranks, and returns theirs.
func (r *Rank) Exchange(key string, data []byte) service.Answer {
	answered := make(chan service.Answer, 1)
	request := service.TypeExchange.Frame(service.WorldPart{Part: service.Part{Key: key, Rank: r.Number}})
	r.node.Ask(request, data, func(answer service.Answer) { answered <- answer })
	return <-answered
}

func (r *Rank) exit(status syscall.WaitStatus) {
	r.agent.exiting.Lock()
	defer r.agent.exiting.Unlock()
	if r.exited {
		return
	}
	r.exited = true
	exit := process.Exit{PID: 100000 + r.Number, Status: status}
	left := service.Departure{Rank: r.Number, Message: fmt.Sprintf("rank %d (pid %d) %v", r.Number, exit.PID, exit)}
	r.node.Tell(service.TypeExit.Frame(service.Exit{Departure: left}))
	r.node.Tell(nodeproto.TypeExited.Frame(nodeproto.Exited{Rank: r.Number, Exit: exit, Stopped: true}))
}
