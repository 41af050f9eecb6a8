package cluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/netif"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tlslink"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// srunStarter starts agents as the tasks of a step. They dial back to a port
// that is open only until all have come.
type srunStarter struct {
	path, self string
	spec       *job.Spec
	components []hostfile.Component
	// gres holds further variables for each component's srun.
	gres  [][]string
	steps []*step
}

// step is a running srun.
type step struct {
	share   share
	process *process.Process
	silent  chan struct{}
	// unfinished counts the agents that have yet to close their links.
	unfinished atomic.Int64
}

// linkEnded notes the error that ended an agent's link, and words it.
func (st *step) linkEnded(err error) error {
	if !errors.Is(err, net.ErrClosed) {
		st.unfinished.Add(-1)
	}
	return explainLink(err)
}

func newSrunStarter(spec *job.Spec) (*srunStarter, error) {
	path, err := exec.LookPath("srun")
	if err != nil {
		return nil, job.Errorf(job.ExitInternal, "this is a Slurm allocation, but %w: put it on PATH, or stay on this node with -H localhost", err)
	}
	s := &srunStarter{path: path, spec: spec}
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
	s.self, err = os.Executable()
	return s, err
}

func (s *srunStarter) start(ctx context.Context, wanted []job.Host, report func(arrival)) {
	for _, part := range sharesOf(s.components, wanted) {
		if err := s.startStep(ctx, part, wanted, report); err != nil {
			go report(arrival{err: err})
			return
		}
	}
}

// taskEnded matches srun's report of a task that failed.
var taskEnded = regexp.MustCompile(`error: (\S+): tasks? [0-9,-]+: `)

func (s *srunStarter) startStep(ctx context.Context, part share, wanted []job.Host, report func(arrival)) error {
	st := &step{silent: make(chan struct{}), share: part}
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
	messages, err := pipeLines(st.silent, func(line string) {
		if !strings.Contains(line, "lacks support for cpu binding") { // its answer to --cpu-bind=none
			fmt.Fprint(os.Stderr, line)
		}
		if match := taskEnded.FindStringSubmatch(line); match != nil {
			go report(arrival{err: job.Errorf(job.ExitInternal,
				"no agent started on host %s: it needs gorun at %s, in a container too, and a route to this machine", match[1], s.self)})
		}
	})
	if err != nil {
		return err
	}
	defer messages.Close()
	args := slices.Concat([]string{"srun"}, part.options(), s.spec.Nodes.SrunArgs, []string{s.self, "agent", "dial"})
	st.process, err = process.Start(process.Command{
		Path: s.path, Args: args, Env: srunEnviron(s.spec.Environ, s.gres[part.number]),
		Files: []*os.File{input, messages, messages},
	})
	if err != nil {
		return err
	}
	s.steps = append(s.steps, st)
	go func() {
		exit := st.process.Wait()
		awaitMessages(st.silent)
		report(arrival{err: job.Errorf(job.ExitInternal, "srun %v before all agents had started", exit)})
	}()
	return nil
}

// listen admits each of the step's hosts once, until ctx ends. It returns the agents' orders.
func (s *srunStarter) listen(ctx context.Context, st *step, wanted []job.Host, report func(arrival)) (orders, error) {
	o := orders{Interfaces: s.spec.Nodes.Interface, Secret: rand.Text()}
	key, err := tlslink.NewKey(o.Secret)
	if err != nil {
		return o, err
	}
	// A login node may lack the compute nodes' interface, and then offers all that it has.
	network, _ := netif.Describe(o.Interfaces)
	var awaited sync.Map
	for name, i := range st.share.wanted {
		awaited.Store(name, i)
	}
	listener, err := key.Listen(net.JoinHostPort(network.Pinned, "0"), func(conn net.Conn) {
		var g greeting
		agent := newStream(conn)
		if agent.receive(&g) == nil {
			if i, ok := awaited.LoadAndDelete(g.Name); ok {
				agent.explain = st.linkEnded
				report(arrival{index: i.(int), member: newMember(nodeset.Node{Host: wanted[i.(int)], Stream: agent}, g)})
				return
			}
			report(arrival{err: job.Usagef("srun started an agent too many on host %q: --srun-args must not place tasks", g.Name)})
		}
		conn.Close()
	})
	if err != nil {
		return o, fmt.Errorf("listen for the agents: %w", err)
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	for _, a := range network.Addresses {
		if ip := a.Prefix.Addr().String(); network.Pinned == "" || network.Pinned == ip {
			o.Addresses = append(o.Addresses, net.JoinHostPort(ip, strconv.Itoa(listener.Port())))
		}
	}
	return o, nil
}

func (s *srunStarter) close() {
	for _, st := range s.steps {
		if st.unfinished.Load() <= 0 {
			select {
			case <-st.process.Done():
			case <-time.After(epilogPatience):
			}
		}
		// On SIGTERM srun has Slurm end the step.
		st.process.Signal(syscall.SIGTERM)
		dismiss(st.process, exitPatience)
		awaitMessages(st.silent)
	}
}
