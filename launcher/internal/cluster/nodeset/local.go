package nodeset

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// agentPatience is how long an agent may take to kill its ranks and exit once its stream has closed.
const agentPatience = 3 * time.Second

// StartLocal starts this node's agent below its keeper, and makes this process its
// guardian: if the agent does not end in good order, closing the node's stream
// kills all that it left behind. The agent does the same for this process.
func StartLocal(host job.Host) (*Node, error) {
	agent, err := spawn.Start()
	if err != nil {
		return nil, fmt.Errorf("start the agent (is /proc mounted?): %w", err)
	}
	// In `gorun prog > >(tee log)`, tee is already gorun's child.
	stream := &guardedStream{File: agent.Stream, fate: agent.Fate, keeper: process.Watch(agent.PID)}
	for _, info := range process.Descendants(agent.PID) {
		stream.spare = append(stream.spare, info.PID)
	}
	if err := process.Adopt(); err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return &Node{Host: host, Local: true, Stream: stream}, nil
}

// guardedStream is the stream to the agent below a child.
type guardedStream struct {
	*os.File
	fate   *os.File
	keeper *process.Process
	spare  []int
	once   sync.Once
}

// Read gives the agent's fate in place of the end of the stream.
func (s *guardedStream) Read(p []byte) (int, error) {
	n, err := s.File.Read(p)
	if err != nil {
		_ = s.fate.SetReadDeadline(time.Now().Add(agentPatience)) // a pipe takes one
		if fate, _ := io.ReadAll(s.fate); len(fate) > 0 {
			err = errors.New(string(fate))
		}
	}
	return n, err
}

// Close returns once the agent and its descendants have ended.
func (s *guardedStream) Close() error {
	s.once.Do(func() {
		_ = s.File.Close() // the agent's cue to exit
		defer s.fate.Close()
		s.keeper.Signal(syscall.SIGCONT)
		overdue := time.AfterFunc(agentPatience, func() { s.keeper.Signal(syscall.SIGKILL) })
		defer overdue.Stop()
		if s.keeper.Wait().Code() != 0 {
			// The other children that Start made, such as ssh, are not the agent's.
			process.Sweep(agentPatience, append(s.spare, process.Started()...)...)
		}
	})
	return nil
}

// Single is the fleet of a job on this machine alone. Its agent starts at once.
func Single(host job.Host) (Fleet, error) {
	node, err := StartLocal(host)
	if err != nil {
		return nil, err
	}
	return single{node}, nil
}

type single struct{ node *Node }

func (s single) Form(context.Context, int) ([]*Node, error) {
	select {
	case <-s.node.Stream.(*guardedStream).keeper.Done():
		return nil, job.Errorf(job.ExitInternal, "the job cannot restart without its agent")
	default:
		return []*Node{s.node}, nil
	}
}

func (single) Changes() <-chan Change { return nil }
func (s single) Close() error         { return s.node.Stream.Close() }
