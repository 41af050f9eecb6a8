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

	"github.com/gorun-hpc/gorun/internal/job"
	"github.com/gorun-hpc/gorun/internal/procs"
	"github.com/gorun-hpc/gorun/launcher/internal/fleet"
	"github.com/gorun-hpc/gorun/launcher/internal/hosts"
	"github.com/gorun-hpc/gorun/launcher/internal/link"
	"github.com/gorun-hpc/gorun/launcher/internal/netif"
)

// srunStarter starts agents as the tasks of one step. They dial back to a port
// that is open only until all have come.
type srunStarter struct {
	path, self string
	spec       *job.Spec
	steps      []*step
}

// step is a running srun.
type step struct {
	process *procs.Process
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
	self, err := os.Executable()
	return &srunStarter{path: path, self: self, spec: spec}, err
}

func (s *srunStarter) start(ctx context.Context, wanted []job.Host, report func(arrival)) {
	if err := s.startStep(ctx, wanted, report); err != nil {
		go report(arrival{err: err})
	}
}

// taskEnded matches srun's report of a task that failed.
var taskEnded = regexp.MustCompile(`error: (\S+): tasks? [0-9,-]+: `)

func (s *srunStarter) startStep(ctx context.Context, wanted []job.Host, report func(arrival)) error {
	st := &step{silent: make(chan struct{})}
	st.unfinished.Store(int64(len(wanted)))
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
	st.process, err = procs.Start(procs.Command{
		Path: s.path, Args: s.arguments(wanted), Env: srunEnviron(s.spec.Environ), Files: []*os.File{input, messages, messages},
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

// listen admits each wanted host once, until ctx ends. It returns the agents' orders.
func (s *srunStarter) listen(ctx context.Context, st *step, wanted []job.Host, report func(arrival)) (orders, error) {
	o := orders{Interfaces: s.spec.Nodes.Interface, Secret: rand.Text()}
	key, err := link.NewKey(o.Secret)
	if err != nil {
		return o, err
	}
	// A login node may lack the compute nodes' interface, and then offers all that it has.
	network, _ := netif.Describe(o.Interfaces)
	var awaited sync.Map
	for i, host := range wanted {
		awaited.Store(host.Name, i)
	}
	listener, err := key.Listen(net.JoinHostPort(network.Pinned, "0"), func(conn net.Conn) {
		var g greeting
		agent := newStream(conn)
		if agent.receive(&g) == nil {
			if i, ok := awaited.LoadAndDelete(g.Name); ok {
				agent.explain = st.linkEnded
				report(arrival{index: i.(int), member: newMember(fleet.Node{Host: wanted[i.(int)], Stream: agent}, g)})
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

func (s *srunStarter) arguments(wanted []job.Host) []string {
	count := strconv.Itoa(len(wanted))
	args := []string{
		"srun", "--job-name=gorun", "--nodes=" + count, "--ntasks=" + count, "--ntasks-per-node=1",
		// The agent gets all that the job has on its node, and shares it with other steps.
		"--whole", "--overlap", "--cpu-bind=none", "--mpi=none",
		// gorun decides what the loss of a node means.
		"--kill-on-bad-exit=0", "--no-kill", "--wait=0",
		"--input=all", "--export=ALL",
	}
	if allocated, _ := hosts.SlurmJob(s.spec.Environ.Getenv); len(allocated) != len(wanted) {
		var names []string
		for _, host := range wanted {
			names = append(names, host.Name)
		}
		args = append(args, "--nodelist="+strings.Join(names, ","))
	}
	return append(append(args, s.spec.Nodes.SrunArgs...), s.self, "agent", "dial")
}

// srunEnviron drops the variables that srun would take as options. They
// describe the user's tasks, which are the ranks and not the agents. It also
// drops those of this login, which srun would carry to every node.
func srunEnviron(environ []string) []string {
	options := []string{
		"SLURM_NTASKS", "SLURM_NPROCS", "SLURM_CPUS_PER_TASK=", "SRUN_CPUS_PER_TASK=", "SLURM_TRES_PER_TASK=", "SLURM_GPUS_PER_TASK=",
		"SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_GPU_BIND=", "SLURM_TRES_BIND=", "SLURM_HINT=", "SLURM_DISTRIBUTION=", "SLURM_DIST_PLANESIZE=",
		"SLURM_HOSTFILE=", "SLURM_ARBITRARY_NODELIST=", "SLURM_EXACT=", "SLURM_EXCLUSIVE=", "SLURM_LABELIO=",
		"SLURM_STDINMODE=", "SLURM_STDOUTMODE=", "SLURM_STDERRMODE=", "SRUN_INPUT=", "SRUN_OUTPUT=", "SRUN_ERROR=", "SLURM_PTY_",
		"HOSTNAME=", "HOST=", "SSH_", "XDG_RUNTIME_DIR=", "XDG_SESSION_", "DBUS_SESSION_BUS_ADDRESS=",
	}
	return slices.DeleteFunc(slices.Clone(environ), func(pair string) bool {
		return slices.ContainsFunc(options, func(prefix string) bool { return strings.HasPrefix(pair, prefix) })
	})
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
