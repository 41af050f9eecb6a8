package ccl

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/internal/plugin/proxy"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/shm"
)

const hostBackend = "shm"

// Option changes how [Init] sets a rank up. It overrides gorun's flag of the same meaning.
type Option func(*settings)

type settings struct {
	getenv func(string) string
	edits  []func(*env.Rank)
}

func edit(change func(*env.Rank)) Option {
	return func(s *settings) { s.edits = append(s.edits, change) }
}

// WithBackend names the backend. Every rank must name the same.
func WithBackend(name string) Option {
	return edit(func(r *env.Rank) { r.Backend, r.BackendFallbacks, r.BackendNote = name, nil, "" })
}

// WithBackendOption sets one of the backend's options, as --backend-opt does.
func WithBackendOption(key, value string) Option {
	return edit(func(r *env.Rank) {
		options := map[string]string{}
		maps.Copy(options, r.BackendOptions)
		options[key] = value
		r.BackendOptions = options
	})
}

// WithPlacement chooses the process in which the backend runs.
func WithPlacement(placement env.Placement) Option {
	return edit(func(r *env.Rank) { r.Placement = placement })
}

// WithStreamPolicy chooses where operations that name no stream go.
func WithStreamPolicy(policy env.StreamPolicy) Option {
	return edit(func(r *env.Rank) { r.StreamPolicy = policy })
}

// WithDevice chooses among the visible devices, modulo their number.
func WithDevice(index int) Option {
	return edit(func(r *env.Rank) { r.Device = index })
}

// WithEnv reads the GORUN_* variables through getenv, in place of [os.Getenv].
func WithEnv(getenv func(string) string) Option {
	return func(s *settings) { s.getenv = getenv }
}

// Init joins the job's next world, and returns the communicator of all its
// ranks. Every rank calls it, and the k-th calls meet. Outside any launcher the
// world has one rank.
func Init(ctx context.Context, options ...Option) (*Comm, error) {
	place, err := readPlace(options)
	if err != nil {
		return nil, fmt.Errorf("ccl: init: %w", err)
	}
	m, err := rankconn.Join(ctx, place)
	if err != nil {
		return nil, fmt.Errorf("ccl: init on rank %d: %w", place.Rank, err)
	}
	w := newWorld(m)
	c, err := w.open(ctx)
	if err != nil {
		w.blame(err)
		return nil, w.describe("init", errors.Join(err, w.close()))
	}
	return c, nil
}

func readPlace(options []Option) (env.Rank, error) {
	s := settings{getenv: os.Getenv}
	for _, option := range options {
		option(&s)
	}
	place, err := env.Read(s.getenv)
	if err != nil {
		return place, err
	}
	for _, change := range s.edits {
		change(&place)
	}
	var placementErr, policyErr error
	place.Placement, placementErr = env.ParsePlacement(string(place.Placement))
	place.StreamPolicy, policyErr = env.ParseStreamPolicy(string(place.StreamPolicy))
	if err := errors.Join(placementErr, policyErr); err != nil {
		return place, invalidf("%w", err)
	}
	if place.Device < env.NoDevice {
		return place, invalidf("device %d: devices count from 0", place.Device)
	}
	return place, nil
}

func (w *world) open(ctx context.Context) (*Comm, error) {
	if err := w.chooseBackend(ctx); err != nil {
		return nil, err
	}
	if place := &w.member.Env; place.BackendNote != "" && place.LocalRank == 0 {
		w.member.Tell(agentapi.TypeWarn.Frame(agentapi.Warning{Text: place.BackendNote}))
	}
	w.policy = w.member.Env.StreamPolicy
	if w.policy == env.PolicyAuto {
		w.policy = cmp.Or(w.chosen.StreamPolicy, env.PolicyDedicated)
	}
	w.startSupervisor()
	members := make([]int, w.member.Env.Size)
	for rank := range members {
		members[rank] = rank
	}
	return w.newComm(ctx, backend.Group{ID: agentapi.WorldComm, Members: members, Rank: w.member.Env.Rank}, nil)
}

// candidates lists the backends to try. Without a launcher's choice, these are
// the linked ones that have a device for each rank, best first.
func candidates(place env.Rank) []string {
	if place.Backend != "" && place.Backend != "auto" {
		return append([]string{place.Backend}, place.BackendFallbacks...)
	}
	var usable []backend.Description
	for _, b := range backend.Registered() {
		if d := b.Describe(); len(d.Devices) >= place.LocalSize {
			usable = append(usable, d)
		}
	}
	slices.SortFunc(usable, func(a, b backend.Description) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Name, b.Name))
	})
	var names []string
	for _, d := range usable {
		names = append(names, d.Name)
	}
	return append(names, hostBackend)
}

// chooseBackend opens the first candidate that works on every rank, and shm beside it.
func (w *world) chooseBackend(ctx context.Context) (err error) {
	names := candidates(w.member.Env)
	for round, name := range names {
		e, openErr := w.openEngine(ctx, name, w.member.Env.Placement)
		unusable, err := w.agree(ctx, round, name, openErr)
		if err == nil && unusable == nil {
			w.chosen = e
			break
		}
		if e != nil {
			_ = e.close() // the reason to give it up matters more
		}
		if err != nil || round == len(names)-1 {
			return cmp.Or(err, unusable)
		}
		text := fmt.Sprintf("trying backend %s, as %v", names[round+1], unusable)
		w.member.Tell(agentapi.TypeWarn.Frame(agentapi.Warning{Text: text}))
	}
	w.host = w.chosen
	if w.chosen.Name != hostBackend {
		w.host, err = w.openEngine(ctx, hostBackend, env.PlacementRank)
	}
	return err
}

// agree tells every rank whether all have opened the same backend.
func (w *world) agree(ctx context.Context, round int, name string, openErr error) (unusable, err error) {
	type outcome struct{ Backend, Failure string }
	mine := outcome{Backend: name}
	if openErr != nil {
		mine.Failure = openErr.Error()
	}
	data, _ := json.Marshal(mine) // strings always encode
	all, err := w.member.Exchange(ctx, fmt.Sprint("ccl/init/", round), nil, data)
	if err != nil {
		if openErr != nil {
			return nil, openErr // a rank that met the same fault may have left already
		}
		return nil, err
	}
	for rank, data := range all {
		var theirs outcome
		if err := json.Unmarshal(data, &theirs); err != nil {
			return nil, fmt.Errorf("rank %d sent a malformed greeting: %w", rank, err)
		}
		if theirs.Backend != name {
			return nil, fmt.Errorf("rank %d asks for backend %s and this rank for %s: give every rank the same", rank,
				theirs.Backend, name)
		}
		if theirs.Failure != "" && unusable == nil {
			unusable = &backend.RankError{Culprit: rank,
				Message: fmt.Sprintf("backend %s is unusable on rank %d: %s", name, rank, theirs.Failure)}
		}
	}
	if openErr != nil {
		unusable = fmt.Errorf("backend %s is unusable: %w", name, openErr)
	}
	return unusable, nil
}

func (w *world) openEngine(ctx context.Context, name string, placement env.Placement) (*engine, error) {
	linked, isLinked := backend.Registered()[name]
	if name == hostBackend {
		linked, isLinked = shm.New(), true
	}
	e := &engine{inPlugin: placement == env.PlacementPlugin || !isLinked}
	config := w.member.Config()
	var err error
	switch {
	case !isLinked && placement == env.PlacementRank:
		return nil, refusedf("this program does not link it: " +
			"import the backend's package, or leave out --placement rank")
	case e.inPlugin && w.member.Client == nil:
		return nil, refusedf("a plugin needs gorun's agent: " +
			"start the program with gorun, or import the backend's package")
	case e.inPlugin:
		e.session, e.Description, err = proxy.Open(ctx, w.member, name, config)
	default:
		e.session, err = linked.Open(ctx, rankconn.Configure(linked.Describe(), config))
		e.Description = linked.Describe()
	}
	if err != nil {
		return nil, err
	}
	e.device = rankconn.Configure(e.Description, config).Device
	switch {
	case !e.Supports(backend.Batch, 0, 0):
		err = errors.New("it does not declare send and recv (Batch), which every backend needs")
	case e.SingleNode && slices.Max(config.Nodes) != slices.Min(config.Nodes):
		err = refusedf("it works within one node, and this job has several: choose another with --backend")
	}
	if err != nil {
		return nil, errors.Join(err, e.close())
	}
	return e, nil
}
