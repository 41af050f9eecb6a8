// Package slurm starts agents as the tasks of an srun step. They dial back
// to a port that is open only until all have come, and to a second one if their connection breaks.
package slurm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/resume"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tool"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// epilogTimeout is how long a step may take to end after its agents have all left in good order.
const epilogTimeout = 10 * time.Second

type starter struct {
	path, self string
	spec       *job.Spec
	parent     spawn.Options
	components []hostfile.Component
	// gres holds further variables for each component's srun.
	gres  [][]string
	steps []*step
	// servers take the calls of each step's agents that reconnect.
	servers []*resume.Server
}

// step is a running srun.
type step struct {
	share   share
	process *tool.Process
	// unfinished counts the agents that have yet to close their links.
	unfinished atomic.Int64
	// awaited maps the hosts whose outcome has yet to be reported to their places among the wanted.
	awaited sync.Map
}

// link is the stream to one of a step's agents.
type link struct {
	*resume.Stream
	step *step
}

func (l link) Read(p []byte) (int, error) {
	n, err := l.Stream.Read(p)
	if err != nil && !errors.Is(err, net.ErrClosed) {
		l.step.unfinished.Add(-1)
	}
	return n, err
}

// New returns what starts agents within the Slurm job that spec's environment shows.
func New(spec *job.Spec, parent spawn.Options) (nodeset.Starter, error) {
	path, err := tool.Find(spec.Environ, "srun")
	if err != nil {
		return nil, job.Errorf(job.ExitInternal,
			"this is a Slurm allocation, but %w: put it on PATH, or stay on this node with -H localhost", err)
	}
	s := &starter{path: path, spec: spec, parent: parent}
	if s.components, err = hostfile.SlurmComponents(spec.Environ.Getenv); err != nil {
		return nil, err
	}
	for _, component := range s.components {
		variables, err := wholeNodeGPUs(spec.Environ, component)
		if err != nil {
			return nil, err
		}
		s.gres = append(s.gres, variables)
	}
	s.self, err = parent.Installed()
	return s, err
}

func (s *starter) Start(ctx context.Context, wanted []job.Host, report func(nodeset.Arrival)) {
	for _, part := range sharesOf(s.components, wanted) {
		if err := s.startStep(ctx, part, wanted, report); err != nil {
			go report(nodeset.Arrival{Err: err})
			return
		}
	}
}

// These match srun's reports of a task that failed, and of a node that took no task. The latter ends the step.
var (
	taskEnded    = textio.Pattern(`error: (\S+): tasks? [0-9,-]+: `)
	launchFailed = textio.Pattern(`error: Task launch for \S+ failed on node (\S+): `)
)

// failures returns the arrivals that a line from srun stands for.
func (s *starter) failures(st *step, line string) (failed []nodeset.Arrival) {
	match, remedy := taskEnded().FindStringSubmatch(line),
		"it needs gorun at "+s.self+", in a container too, and a route to this machine"
	aborted := launchFailed().FindStringSubmatch(line)
	if aborted != nil {
		match, remedy = aborted, "its slurmd does not take the task (see sinfo --list-reasons)"
	}
	if match == nil {
		return nil
	}
	names, _ := hostfile.Expand(match[1]) // what is no host list names no awaited host
	for _, name := range names {
		if i, ok := st.awaited.LoadAndDelete(name); ok {
			failed = append(failed, nodeset.Arrival{
				Index: i.(int), OfHost: true, EndsOthers: aborted != nil,
				Err: job.Errorf(job.ExitInternal, "no agent started on host %s: %s", name, remedy),
			})
			st.unfinished.Add(-1)
		}
	}
	return failed
}

func (s *starter) startStep(ctx context.Context, part share, wanted []job.Host, report func(nodeset.Arrival)) error {
	st := &step{share: part}
	st.unfinished.Store(int64(len(part.wanted)))
	o, err := s.listen(ctx, st, wanted, report)
	if err != nil {
		return err
	}
	input, feed, err := os.Pipe()
	if err != nil {
		return err
	}
	defer input.Close()
	go func() {
		defer feed.Close()
		_ = json.NewEncoder(feed).Encode(o) // fails only if srun has, which is reported
	}()
	show := func(line string) {
		if !strings.Contains(line, "lacks support for cpu binding") { // its answer to --cpu-bind=none
			fmt.Fprint(s.parent.Stderr, line)
		}
		for _, failure := range s.failures(st, line) {
			report(failure)
		}
	}
	args := slices.Concat([]string{"srun"}, part.options(), s.spec.Nodes.SrunArgs, []string{s.self, "agent", "dial"})
	st.process, err = tool.Start(process.Command{
		Path: s.path, Args: args, Env: srunEnviron(s.spec.Environ, s.gres[part.number]),
		// Its death has Slurm kill the step before the nodes can remove their copies. It ends with them in any case.
		Files: []*os.File{input}, OutlivesParent: s.spec.Preload.Any(),
	}, show)
	if err != nil {
		return err
	}
	s.steps = append(s.steps, st)
	go func() {
		exit := st.process.Wait()
		st.process.Stop(tool.ExitTimeout) // its last messages say more
		err := job.Errorf(job.ExitInternal, "srun %v before all agents had started", exit)
		for _, i := range st.awaited.Range {
			report(nodeset.Arrival{Index: i.(int), Err: err})
		}
	}()
	return nil
}

// listen admits each of the step's hosts once, until ctx ends. It returns the agents' setup.
func (s *starter) listen(
	ctx context.Context, st *step, wanted []job.Host, report func(nodeset.Arrival),
) (setup, error) {
	for name, i := range st.share.wanted {
		st.awaited.Store(name, i)
	}
	callback, server, err := nodeset.ListenForCalls(ctx, s.spec.Nodes.Interface, func(call nodeset.Call) {
		if i, ok := st.awaited.LoadAndDelete(call.Greeting.Name); ok {
			node := nodeset.Node{Host: wanted[i.(int)], Stream: link{call.Admit(), st}}
			report(nodeset.Arrival{Index: i.(int), Member: nodeset.NewMember(node, call.Greeting)})
			return
		}
		report(nodeset.Arrival{Err: job.Usagef(
			"srun started an agent too many on host %q: --srun-args must not place tasks", call.Greeting.Name)})
		call.Close()
	})
	if err == nil {
		s.servers = append(s.servers, server)
	}
	return setup{Interfaces: s.spec.Nodes.Interface, Callback: callback}, err
}

func (s *starter) Close() {
	for _, server := range s.servers {
		server.Close()
	}
	for _, st := range s.steps {
		if st.unfinished.Load() <= 0 {
			st.process.Ends(epilogTimeout)
		}
		// On SIGTERM srun has Slurm end the step.
		st.process.Signal(syscall.SIGTERM)
		st.process.Stop(tool.ExitTimeout)
	}
}
