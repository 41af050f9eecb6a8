// Package nodeproto is the protocol between a coordinator and its agents.
//
// An attempt goes: Survey, Surveyed, Start, then an Exited for each rank, WrapUp
// and Done. Finish follows the last attempt. Frames of package service travel
// beside these. An agent whose stream ends kills its ranks and exits.
package nodeproto

import (
	"encoding/json"
	"net/netip"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/preload"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Version is that of all that a coordinator and an agent say to each other. Both must have the same.
const Version = 3

// Messages to an agent.
const (
	TypeSurvey wire.Message[Survey] = "survey"
	TypeStart  wire.Message[Start]  = "start"
	// TypeStop passes a signal to the ranks and their process groups, which should then end.
	TypeStop wire.Message[syscall.Signal] = "stop"
	// TypeKill ends all processes of the attempt. Filters may finish their work, unless it says true for a hurry.
	TypeKill wire.Message[bool] = "kill"
	// TypeSuspend stops or continues them.
	TypeSuspend wire.Message[bool]           = "suspend"
	TypeResize  wire.Message[output.Display] = "resize"
	// TypeInput carries gorun's input as its payload, and is answered once the rank has read it or has ended.
	// An empty one is the end.
	TypeInput wire.Message[wire.None] = "input"
	// TypeInputOffered asks for an answer once the rank waits for input.
	TypeInputOffered wire.Message[wire.None] = "input-offered"
	// TypeOutputTaken acknowledges bytes of the channel that is its ID.
	TypeOutputTaken wire.Message[int] = "output-taken"
	// TypeWrapUp says that every rank of the job has ended.
	TypeWrapUp wire.Message[wire.None] = "wrap-up"
	// TypeFinish gives the job's result, with code 0 for success.
	TypeFinish wire.Message[job.Error] = "finish"
)

// Messages to the coordinator.
const (
	TypeSurveyed wire.Message[Surveyed] = "surveyed"
	TypeExited   wire.Message[Exited]   = "exited"
	// TypeOutput is an [output.Chunk]: its channel is the ID, its data the payload, and its open tag the body.
	TypeOutput wire.Message[string] = "output"
	// TypeInputTaken answers with the number of bytes that the rank has read.
	TypeInputTaken wire.Message[int] = "input-taken"
	// TypeFailed ends the job for good, for a reason that is not a rank's.
	TypeFailed wire.Message[job.Error] = "failed"
	// TypeLeaving says that a signal has told the node to end. It stays until its Done.
	TypeLeaving wire.Message[syscall.Signal] = "leaving"
	// TypeLost is the last frame from a node whose agent has died, with the reason.
	TypeLost wire.Message[string] = "lost"
	// TypeDone says that nothing of the attempt is left, and that all output has been sent.
	TypeDone wire.Message[Done] = "done"
)

// Messages in both directions.
const (
	// TypeForward passes on a signal after which the job continues.
	TypeForward wire.Message[syscall.Signal] = "forward"
	// TypeNote is a line for the user.
	TypeNote wire.Message[string] = "note"
)

// Survey opens an attempt.
type Survey struct {
	Version int
	// JobID names the control socket. It is empty in a dry run.
	JobID string
	// NodeTimeout is for [Peer.SetTimeout].
	NodeTimeout time.Duration
	// Timed has the agent end its ranks after that much silence, since the job could go on elsewhere.
	Timed bool
	// Spec is nil on the way to a node that has its own.
	Spec *job.Spec
	// Preload lists the files that the node must ask for before it answers.
	Preload *preload.Manifest `json:",omitempty"`
}

// Surveyed answers a Survey.
type Surveyed struct {
	Survey jobplan.Survey
	Error  *job.Error
	// Unhealthy, if set, takes the survey's place.
	Unhealthy *Unhealthy `json:",omitempty"`
}

// Unhealthy says how a node's health check failed, in a predicate, and what it printed last.
type Unhealthy struct {
	How       string
	LastLines []string
}

// Input says where the rank that reads gorun's input gets it.
type Input int

// The sources of input.
const (
	InputNone Input = iota
	// InputInherited is the agent's descriptor 0.
	InputInherited
	// InputRelayed is TypeInput.
	InputRelayed
)

// Start starts a node's ranks.
type Start struct {
	// Plan is the same for all nodes, so it travels apart, as the frame's payload.
	Plan    jobplan.Plan `json:"-"`
	Attempt jobplan.Attempt
	Node    int
	// Ranks are the node's, as in the plan.
	Ranks []int
	// Address and Secret are for links between ranks, and are empty on one node.
	Address string
	Secret  []byte
	// Sources are the addresses of all nodes, if there are several. Only the first node is told.
	Sources []netip.Addr `json:",omitempty"`
	Trace   bool
	Display output.Display
	Input   Input
}

// EncodePlan returns the payload of a TypeStart.
func EncodePlan(plan jobplan.Plan) []byte {
	data, _ := json.Marshal(plan) // it is plain data
	return data
}

// HubJob describes the attempt to package hub.
func (s *Start) HubJob(spec *job.Spec) service.Job {
	described := service.Job{ID: s.Attempt.JobID, Attempt: s.Attempt.Number, Nodes: s.Plan.NodeOfRank(), Trace: s.Trace}
	for _, node := range s.Plan.Nodes {
		described.Hosts = append(described.Hosts, node.Name)
	}
	if len(s.Plan.ProgramSizes) > 1 {
		for rank := range s.Plan.Size {
			described.Apps = append(described.Apps, s.Plan.Program(rank))
		}
	}
	described.Command, described.Universe = Command(spec), s.Plan.Universe
	return described
}

// Command returns the job's programs as gorun ps shows them.
func Command(spec *job.Spec) (words []string) {
	for i, program := range spec.Programs {
		if i > 0 {
			words = append(words, ":")
		}
		words = append(words, program.Args...)
	}
	return words
}

// Exited is the end of one rank.
type Exited struct {
	Rank int
	// Exit has no PID if the rank never started.
	Exit    process.Exit
	Elapsed time.Duration
	// Stopped says that gorun had told the rank to end.
	Stopped bool
	Symptom Symptom `json:",omitempty"`
}

// Symptom is what a failed rank's stderr says of a collective of NCCL or Gloo.
type Symptom int

// The symptoms. Each shows that the cause lies with another rank.
const (
	NoSymptom Symptom = iota
	TimedOut
	LostPeer
)

// Failed reports whether the rank failed of its own accord.
func (e *Exited) Failed() bool { return !e.Stopped && e.Exit.Code() != 0 }

// Done holds what is known of ranks that failed or recorded an error.
type Done struct {
	Remains []Remains
}

// Remains is what a rank left behind.
type Remains struct {
	Rank      int
	LastLines []string
	// Crash holds the Python frames of a fatal signal, innermost first.
	Crash []string
	// Error is from the file that torch's @record wrote at ErrorTime. ErrorFile is set if that is kept.
	Error     string
	ErrorTime time.Time
	ErrorFile string
	// Log is the file that holds its stderr, if one does.
	Log string
}

// AsError returns err in the form that travels, or nil.
func AsError(err error) *job.Error {
	if err == nil {
		return nil
	}
	return &job.Error{Code: job.ExitCode(err), Message: err.Error()}
}

// Failure returns the TypeFailed frame for err, which is not nil.
func Failure(err error) wire.Frame { return TypeFailed.Frame(*AsError(err)) }

// OutputFrame returns the frame that carries a chunk.
func OutputFrame(chunk output.Chunk) wire.Frame {
	f := wire.Frame{Type: string(TypeOutput)}
	if chunk.OpenTag != "" {
		f = TypeOutput.Frame(chunk.OpenTag)
	}
	return f.With(uint32(chunk.Channel), chunk.Data)
}

// Feed returns a feed to console for the agent behind p, which it acknowledges.
func (p *Peer) Feed(console *output.Console) *output.Feed {
	return console.NewFeed(func(channel output.Channel, size int) {
		p.Send(TypeOutputTaken.Frame(size).With(uint32(channel), nil))
	})
}

// Print gives an output frame to feed.
func Print(feed *output.Feed, f wire.Frame) error {
	chunk := output.Chunk{Channel: output.Channel(f.ID), Data: f.Payload, Release: f.Recycle}
	if err := f.Decode(&chunk.OpenTag); err != nil {
		return err
	}
	feed.Put(chunk)
	return nil
}
