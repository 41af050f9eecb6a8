package nodeset

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/launcher/job"
)

const (
	// startTimeout is how long agents may take to start. It allows for a
	// container image being fetched.
	startTimeout = 10 * time.Minute
	// WarnAfter is how long gorun waits for nodes before it says so.
	WarnAfter = 15 * time.Second
)

// Starter is a way to start agents.
type Starter interface {
	// Start starts an agent on each host and returns at once. It reports at most
	// one arrival a host, and stops trying when ctx ends.
	Start(ctx context.Context, hosts []job.Host, report func(Arrival))
	// Close waits for all that Start began.
	Close()
}

// Arrival is the outcome of starting the agent of one of the hosts.
type Arrival struct {
	Index  int
	Member *Member
	Err    error
}

// Started returns a fixed set of hosts on which gorun starts the agents. After
// the loss of one, the next attempt starts a new agent on that host.
func Started(agents Starter, hosts []job.Host, log zerolog.Logger) Fleet {
	return &startedFleet{agents: agents, hosts: hosts, members: make([]*Member, len(hosts)), log: log}
}

type startedFleet struct {
	agents  Starter
	hosts   []job.Host
	members []*Member
	log     zerolog.Logger
}

func (f *startedFleet) Form(ctx context.Context, _ int) ([]*Node, error) {
	var places []int
	var wanted []job.Host
	for i, m := range f.members {
		if m != nil && m.Lost() && m.Node.Local {
			return nil, ErrOwnAgentLost
		}
		if m == nil || m.Lost() {
			f.members[i], places, wanted = nil, append(places, i), append(wanted, f.hosts[i])
		}
	}
	if len(wanted) > 0 {
		if err := f.fill(ctx, places, wanted); err != nil {
			return nil, err
		}
	}
	return Addressed(f.members), nil
}

// ErrOwnAgentLost is why a fleet cannot form again.
var ErrOwnAgentLost = job.Errorf(job.ExitInternal,
	"the job cannot restart without the agent on the coordinator's own node")

// fill starts the wanted hosts' agents, and puts them in the given places of f.members.
func (f *startedFleet) fill(ctx context.Context, places []int, wanted []job.Host) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	arrivals := make(chan Arrival)
	f.agents.Start(ctx, wanted, func(a Arrival) {
		select {
		case arrivals <- a:
		case <-ctx.Done():
			if a.Member != nil {
				a.Member.Close()
			}
		}
	})
	slow, overdue := time.After(WarnAfter), time.After(startTimeout)
	for missing := len(wanted); missing > 0; {
		select {
		case a := <-arrivals:
			if a.Err != nil {
				return a.Err
			}
			f.members[places[a.Index]] = a.Member
			if err := a.Member.Check(); err != nil {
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
	return ListNames(names)
}

func (f *startedFleet) Changes() <-chan Change { return nil }

func (f *startedFleet) Close() error {
	for _, m := range f.members {
		if m != nil {
			m.Close()
		}
	}
	f.agents.Close()
	return nil
}

// ListNames joins names with commas, and cuts a long list short.
func ListNames(names []string) string {
	const most = 8
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
