// Package standby keeps an interpreter waiting beside each Python rank, for --warm-restart. It has run the program's
// leading imports in the environment that the next attempt is expected to have. docs/dev/standby.md has the design.
package standby

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/service/probe"
)

const (
	// headStart is how long ranks that have just started have the CPUs to themselves.
	headStart = 500 * time.Millisecond
	// lateTimeout is how long a restart waits for imports that are under way.
	lateTimeout = 10 * time.Second
)

// Pool holds a node's standbys. Its methods may be called concurrently.
type Pool struct {
	// Reaper must start all of the agent's children, since standbys outlast the attempt in which they start.
	Reaper *process.Reaper
	hook   *os.File
	// probes is nil under --inspect off. An attempt's own would end before the standby uses them.
	probes *probe.Hooks

	mu     sync.Mutex
	byRank map[int]*Standby
	// round rises with each Seal, after which no standby of an earlier Fill starts.
	round int
}

// NewPool returns a pool without standbys. threads is for its reaper, which rests. probes may be nil.
func NewPool(threads int, probes *probe.Hooks) (*Pool, error) {
	hook, err := newHook()
	if err != nil {
		return nil, err
	}
	p := &Pool{Reaper: process.NewReaper(threads), hook: hook, probes: probes, byRank: map[int]*Standby{}}
	p.Reaper.Rest(true)
	return p, nil
}

// Order describes a rank of the next attempt.
type Order struct {
	Launch *jobplan.Launch
	Reads  bool
	// Descriptors lists those above 2 that the rank will be given.
	Descriptors []int
}

// Fill ends the standbys that no rank has taken, and starts new ones in the background.
// collector is the present attempt's, and warn tells the user of what cannot be done ahead.
func (p *Pool) Fill(orders []Order, collector *output.Collector, warn func(format string, args ...any)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.byRank {
		s.Discard()
	}
	clear(p.byRank)
	f := &filling{Pool: p, collector: collector, warn: warn, began: p.round}
	time.AfterFunc(headStart, func() {
		trials := map[int]error{}
		for _, order := range orders {
			program := order.Launch.Program
			if _, tried := trials[program]; !tried && f.wanted() {
				trials[program] = p.try(order.Launch)
			}
			if err := trials[program]; err == nil {
				go f.start(order, 0)
			} else if f.wanted() {
				warn("--warm-restart has no effect, because %v", err)
			}
		}
	})
}

// filling is one call of Fill.
type filling struct {
	*Pool
	collector *output.Collector
	warn      func(format string, args ...any)
	began     int
}

func (f *filling) wanted() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.round == f.began
}

// start starts a standby that runs the imports above endLine, or all if that is 0. If it
// cannot run one of them, another takes its place and stops short of that.
func (f *filling) start(order Order, endLine int) {
	f.mu.Lock()
	if f.round != f.began {
		f.mu.Unlock()
		return
	}
	s, err := f.spawn(order, endLine)
	if err == nil {
		f.byRank[order.Launch.Rank] = s
	}
	f.mu.Unlock()
	if err != nil {
		f.warn("--warm-restart cannot start an interpreter: %v", err)
		return
	}
	switch lines, refusal := s.awaitImports(); {
	case refusal == "" || !f.wanted():
	case len(lines) > 1:
		last := lines[len(lines)-1]
		f.warn("--warm-restart runs only the imports above line %d ahead, because that line %s", last, refusal)
		f.start(order, last)
	default:
		f.warn("--warm-restart has no effect, because the start of the program %s", refusal)
	}
}

// environ returns a standby's variables. The hook takes its own out again.
func (p *Pool) environ(launch *jobplan.Launch, endLine int, reads bool) []string {
	own := jobplan.Launch{Env: slices.Clone(launch.Env)}
	if p.probes != nil {
		own.Env = p.probes.Apply(own.Env)
	}
	pid, _ := os.Readlink("/proc/self") // without it, the trial fails
	path := fmt.Sprintf("PYTHONPATH=/proc/%s/fd/%d", pid, p.hook.Fd())
	if rest := own.Getenv("PYTHONPATH"); rest != "" {
		path += ":" + rest
	}
	own.Setenv(path, fmt.Sprintf("GORUN_STANDBY=%d %t", endLine, reads))
	return own.Env
}

// Seal lets no more standbys start until the next Fill, and returns the pids of those that run. p may be nil.
func (p *Pool) Seal() (pids []int) {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.round++
	for _, s := range p.byRank {
		if s.process.Signal(0) {
			pids = append(pids, s.process.PID)
		}
	}
	return pids
}

// Settle gives the imports that are under way a short time, and ends the standbys that need more.
// None can then meddle with an attempt that it does not join. p may be nil.
func (p *Pool) Settle() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	deadline := time.Now().Add(lateTimeout)
	for _, s := range p.byRank {
		select {
		case <-s.imported:
		case <-time.After(time.Until(deadline)):
			s.giveUp()
		}
	}
}

// Take removes a rank's standby from the pool, and returns it or nil. p may be nil.
func (p *Pool) Take(rank int) *Standby {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.byRank[rank]
	delete(p.byRank, rank)
	return s
}
