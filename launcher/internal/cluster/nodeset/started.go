package nodeset

import (
	"context"
	"fmt"
	"slices"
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
	// OfHost says that Err concerns that host alone.
	OfHost bool
	// EndsOthers says that the host's failure takes along the agents that were started with it.
	EndsOthers bool
}

// Started returns a fixed set of hosts on which gorun starts the agents. After
// the loss of one, the next attempt starts an agent on a spare, or else on that host again.
func Started(agents Starter, hosts, spares []job.Host, log zerolog.Logger) Fleet {
	members := make([]*Member, len(hosts))
	return &startedFleet{agents: agents, hosts: slices.Clone(hosts), spares: spares, members: members, log: log}
}

type startedFleet struct {
	agents  Starter
	hosts   []job.Host
	spares  []job.Host
	members []*Member
	log     zerolog.Logger
}

func (f *startedFleet) Form(ctx context.Context, _ int) ([]*Node, error) {
	for i, m := range f.members {
		if m != nil && m.Lost() && m.Node.Local {
			return nil, ErrOwnAgentLost
		} else if m != nil && m.Lost() {
			f.vacate(i)
		}
	}
	for slices.Contains(f.members, nil) {
		if err := f.fill(ctx); err != nil {
			return nil, err
		}
	}
	return Addressed(f.members), nil
}

// ErrOwnAgentLost is why a fleet cannot form again.
var ErrOwnAgentLost = job.Errorf(job.ExitInternal,
	"the job cannot restart without the agent on the coordinator's own node")

// fill starts agents for the empty places. One whose agent cannot start goes to a spare, and stays empty for now.
func (f *startedFleet) fill(ctx context.Context) error {
	var places []int
	var wanted []job.Host
	for i, m := range f.members {
		if m == nil {
			places, wanted = append(places, i), append(wanted, f.hosts[i])
		}
	}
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
			missing--
			if a.Err != nil && (len(f.spares) == 0 || !a.OfHost && len(wanted) > 1) {
				return a.Err
			} else if a.Err != nil {
				f.log.Warn().Msg(a.Err.Error())
				f.vacate(places[a.Index])
				if a.EndsOthers {
					f.release(places)
					return nil
				}
				continue
			}
			f.members[places[a.Index]] = a.Member
			if err := a.Member.Check(); err != nil {
				return err
			}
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

// release empties places, which keep their hosts.
func (f *startedFleet) release(places []int) {
	for _, place := range places {
		if m := f.members[place]; m != nil {
			m.Close()
			f.members[place] = nil
		}
	}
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
