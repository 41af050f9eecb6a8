package ccltest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Suite is a seeded run of every operation. Every rank must be given the same.
type Suite struct {
	Seed uint64
	// Rounds is how often each kind of operation runs, and Steps the length of the program over streams.
	Rounds, Steps int
	// MaxCount bounds a share's length.
	MaxCount int
	// RankOrder is as for Case.
	RankOrder bool
}

// Run returns the first failure, and how many operations were checked.
func (s Suite) Run(ctx context.Context, comm *ccl.Comm) (checked int, err error) {
	shared := rand.New(rand.NewPCG(s.Seed, 0))
	own := rand.New(rand.NewPCG(s.Seed, 1+uint64(comm.Rank())))
	for round := range s.Rounds {
		var trials []*Trial
		for _, index := range shared.Perm(int(backend.Batch)) {
			c := RandomCase(shared, backend.AllReduce+backend.Kind(index), comm.Size(), s.MaxCount)
			c.Memory, c.RankOrder = []Memory{Allocated, Allocated, MixedHost, Private}[shared.IntN(4)], s.RankOrder
			trial, err := Prepare(ctx, comm, c)
			if err != nil {
				return checked, err
			}
			trials = append(trials, trial)
		}
		if err := runBackToBack(ctx, trials, own, round%2 == 1); err != nil {
			return checked, err
		}
		for _, trial := range trials {
			if err := trial.Verify(ctx); err != nil {
				return checked, err
			}
			checked++
		}
	}
	return checked + s.Steps, Program(ctx, comm, s.Seed, s.Steps, min(s.MaxCount, 4096))
}

// runBackToBack runs trials with nothing between them but this rank's random delays.
func runBackToBack(ctx context.Context, trials []*Trial, own *rand.Rand, onStreams bool) error {
	var works []*ccl.Work
	for _, trial := range trials {
		if own.IntN(8) == 0 {
			time.Sleep(time.Duration(own.IntN(2000)) * time.Microsecond)
		}
		if onStreams {
			works = append(works, trial.Start(trial.comm.Stream(ccl.PolicyStream+own.IntN(4))))
		} else if err := trial.Run(ctx); err != nil {
			return fmt.Errorf("%v: %w", trial.Case, err)
		}
	}
	for i, work := range works {
		if err := work.Wait(ctx); err != nil {
			return fmt.Errorf("%v: %w", trials[i].Case, err)
		}
	}
	return nil
}
