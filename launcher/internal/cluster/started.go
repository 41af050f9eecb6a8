package cluster

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// startTimeout is how long agents may take to start. It allows for a
	// container image being fetched.
	startTimeout = 10 * time.Minute
	// quietWait is how long gorun waits for nodes before it says so.
	quietWait = 15 * time.Second
	// exitPatience is how long ssh and srun may outlast their agents' streams. On
	// a node that is cut off they never end, and the job's summary waits this long.
	exitPatience = time.Second
	// epilogPatience takes its place for a step whose agents have all left in good order.
	epilogPatience = 10 * time.Second
)

// starter is a way to start agents.
type starter interface {
	// start starts an agent on each host and returns at once. It reports at most
	// one arrival a host, and stops trying when ctx ends.
	start(ctx context.Context, hosts []job.Host, report func(arrival))
	// close waits for all that start began.
	close()
}

// arrival is the outcome of starting the agent of one of start's hosts.
type arrival struct {
	index  int
	member *member
	err    error
}

// startedFleet is a fixed set of hosts on which gorun starts the agents. After
// the loss of one, the next attempt starts a new agent on that host.
type startedFleet struct {
	starter starter
	hosts   []job.Host
	members []*member
	log     zerolog.Logger
}

func (f *startedFleet) Form(ctx context.Context, _ int) ([]*nodeset.Node, error) {
	if f.members == nil {
		f.members = make([]*member, len(f.hosts))
	}
	var places []int
	var wanted []job.Host
	for i, m := range f.members {
		if m != nil && m.lost.Load() && m.node.Local {
			return nil, errOwnAgentLost
		}
		if m == nil || m.lost.Load() {
			f.members[i], places, wanted = nil, append(places, i), append(wanted, f.hosts[i])
		}
	}
	if len(wanted) > 0 {
		if err := f.fill(ctx, places, wanted); err != nil {
			return nil, err
		}
	}
	return address(f.members), nil
}

var errOwnAgentLost = job.Errorf(job.ExitInternal, "the job cannot restart without the agent on the coordinator's own node")

// fill starts the wanted hosts' agents, and puts them in the given places of f.members.
func (f *startedFleet) fill(ctx context.Context, places []int, wanted []job.Host) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	arrivals := make(chan arrival)
	f.starter.start(ctx, wanted, func(a arrival) {
		select {
		case arrivals <- a:
		case <-ctx.Done():
			if a.member != nil {
				a.member.Close()
			}
		}
	})
	slow, overdue := time.After(quietWait), time.After(startTimeout)
	for missing := len(wanted); missing > 0; {
		select {
		case a := <-arrivals:
			if a.err != nil {
				return a.err
			}
			f.members[places[a.index]] = a.member
			if err := a.member.check(); err != nil {
				return err
			}
			missing--
		case <-slow:
			f.log.Warn().Msgf("still waiting for the agent on %s", f.absent())
		case <-overdue:
			return job.Errorf(job.ExitTimeout, "no agent started on %s within %v", f.absent(), startTimeout)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// absent names the hosts that have no agent yet.
func (f *startedFleet) absent() string {
	var names []string
	for i, m := range f.members {
		if m == nil {
			names = append(names, f.hosts[i].Name)
		}
	}
	return listNames(names)
}

func (f *startedFleet) Changes() <-chan nodeset.Change { return nil }

func (f *startedFleet) Close() error {
	for _, m := range f.members {
		if m != nil {
			m.Close()
		}
	}
	f.starter.close()
	return nil
}

func listNames(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// dismiss lets ssh or srun end by itself for a while, and then kills it.
func dismiss(p *process.Process, patience time.Duration) {
	select {
	case <-p.Done():
	case <-time.After(patience):
		p.SignalGroup(syscall.SIGKILL)
		<-p.Done()
	}
}

// tail keeps the last lines that ssh or srun printed, to explain a failure.
type tail struct {
	mu    sync.Mutex
	lines []string
}

func (t *tail) add(line string) {
	const mostLines, mostBytes = 6, 400
	if line = strings.TrimSpace(line); line != "" {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.lines = append(t.lines[max(0, len(t.lines)-mostLines+1):], line[:min(len(line), mostBytes)])
	}
}

// String returns the lines, each indented on a new line.
func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.Join(append([]string{""}, t.lines...), "\n  ")
}
