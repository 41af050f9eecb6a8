package fleet

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/job"
	"github.com/gorun-hpc/gorun/internal/procs"
)

// AgentCommand is the hidden subcommand that runs a node's agent. Its argument is the descriptor of its stream.
const AgentCommand = "node-agent"

// agentDescriptor returns a high number. That leaves the user's descriptors to the
// ranks, and has the kernel size the agent's table before it has threads: afterwards,
// each doubling waits for an RCU grace period, which is longer than a whole launch.
func agentDescriptor() int {
	const wanted, spare = 512, 8
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err == nil && limit.Cur < wanted+spare {
		return max(int(limit.Cur)-spare, 3)
	}
	return wanted
}

// agentPatience is how long an agent may take to kill its ranks and exit once its stream has closed.
const agentPatience = 3 * time.Second

// StartLocal starts this node's agent as a child, and makes this process its
// guardian: if the agent does not end in good order, closing the node's stream
// kills all that it left behind. The agent does the same for this process.
func StartLocal(host job.Host) (*Node, error) {
	// In `gorun prog > >(tee log)`, tee is already gorun's child.
	var inherited []int
	for _, info := range procs.Descendants() {
		inherited = append(inherited, info.PID)
	}
	if err := procs.Adopt(); err != nil {
		return nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("connect to the agent: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "agent"), os.NewFile(uintptr(pair[1]), "guardian")
	defer theirs.Close()
	fd := agentDescriptor()
	files := make([]*os.File, fd+1)
	files[0], files[2], files[fd] = os.Stdin, os.Stderr, theirs
	// /proc/self/exe is this very program even if a new version has been installed since.
	agent, err := procs.Start(procs.Command{
		Path: "/proc/self/exe", Args: []string{"gorun", AgentCommand, strconv.Itoa(fd)}, Files: files, Outlive: true,
	})
	if err != nil {
		_ = ours.Close()
		return nil, fmt.Errorf("start the agent (is /proc mounted?): %w", err)
	}
	return &Node{Host: host, Local: true, Stream: &guardedStream{File: ours, agent: agent, spare: inherited}}, nil
}

// guardedStream is the stream to a child agent.
type guardedStream struct {
	*os.File
	agent *procs.Process
	spare []int
	once  sync.Once
}

// Read gives the agent's fate in place of the end of the stream.
func (s *guardedStream) Read(p []byte) (int, error) {
	n, err := s.File.Read(p)
	if err != nil {
		select {
		case <-s.agent.Done():
			err = fmt.Errorf("its agent (pid %d) %v", s.agent.PID, s.agent.Wait())
		case <-time.After(agentPatience):
		}
	}
	return n, err
}

// Close returns once the agent and its descendants have ended.
func (s *guardedStream) Close() error {
	s.once.Do(func() {
		_ = s.File.Close() // the agent's cue to exit
		s.agent.Signal(syscall.SIGCONT)
		overdue := time.AfterFunc(agentPatience, func() { s.agent.Signal(syscall.SIGKILL) })
		defer overdue.Stop()
		if s.agent.Wait().Code() != 0 {
			// The other children that Start made, such as ssh, are not the agent's.
			procs.Sweep(agentPatience, append(s.spare, procs.Started()...)...)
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
	case <-s.node.Stream.(*guardedStream).agent.Done():
		return nil, job.Errorf(job.ExitInternal, "the job cannot restart without its agent")
	default:
		return []*Node{s.node}, nil
	}
}

func (single) Changes() <-chan Change { return nil }
func (s single) Close() error         { return s.node.Stream.Close() }
