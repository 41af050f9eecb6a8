package service

import (
	"fmt"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
)

// wrapperDelay gives a rank the time to pass on the exit status of its MPI program.
const wrapperDelay = 2 * time.Second

// mpiRoll finds the rank that ends with status 0 and so leaves an MPI program
// hanging: MPI_Init and MPI_Finalize are collective. A rank that fails ends the job by itself.
type mpiRoll struct {
	inits  map[int]int // by rank
	inside map[int]bool
	// leader has called MPI_Init most often.
	leader int
	// finished holds the ranks that have ended with status 0.
	finished []int
}

func (c *Center) mpiEvent(event agentapi.MPIEvent) {
	if event.Kind == agentapi.MPILost {
		c.mpiProgramLost(event.Rank)
		return
	}
	roll := &c.mpi
	if roll.inits == nil {
		roll.inits, roll.inside, roll.leader = map[int]int{}, map[int]bool{}, event.Rank
	}
	if roll.inside[event.Rank] = event.Kind == agentapi.MPIInit; !roll.inside[event.Rank] {
		return
	}
	roll.inits[event.Rank]++
	if roll.inits[event.Rank] > roll.inits[roll.leader] {
		roll.leader = event.Rank
	}
	if event.Rank == roll.leader {
		for _, rank := range roll.finished {
			c.failIfMPIDeserted(rank)
		}
	}
}

func (c *Center) mpiRankFinished(rank int) {
	c.mpi.finished = append(c.mpi.finished, rank)
	c.failIfMPIDeserted(rank)
}

func (c *Center) failIfMPIDeserted(rank int) {
	switch roll := &c.mpi; {
	case roll.inside[rank] && c.job.size() > 1:
		c.fail(Failure{Rank: rank, Code: 1, Message: c.exits[rank] + " without calling MPI_Finalize"})
	case roll.inits[rank] < roll.inits[roll.leader]:
		c.fail(Failure{Rank: rank, Code: 1, Message: fmt.Sprintf(
			"%s without calling MPI_Init, where rank %d waits for it", c.exits[rank], roll.leader)})
	}
}

// mpiProgramLost fails the job if the rank outlives a program that has not
// called MPI_Finalize, unless every rank goes on to another.
func (c *Center) mpiProgramLost(rank int) {
	program := c.mpi.inits[rank]
	if c.job.size() == 1 {
		return
	}
	c.after(wrapperDelay, func() {
		_, exited := c.exits[rank]
		if !exited && slices.ContainsFunc(c.everyone, func(peer int) bool { return c.mpi.inits[peer] <= program }) {
			c.fail(Failure{Rank: rank, Code: 1, Message: c.job.nameRank(rank, 0) +
				" still runs, but its process that called MPI_Init has ended without calling MPI_Finalize"})
		}
	})
}
