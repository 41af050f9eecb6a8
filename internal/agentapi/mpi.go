package agentapi

import "github.com/gorun-hpc/gorun/internal/agentapi/wire"

// The requests of the PMIx server. They need no TypeJoin.
const (
	// TypeMPI reports what a rank of this node has done. The reply is empty.
	TypeMPI wire.Message[MPIEvent] = "mpi"
	// TypeFence gathers one payload from each node that has members. The reply has them end to end.
	TypeFence wire.Message[Fence] = "fence"
)

// Kinds of MPIEvent.
const (
	MPIInit     = "init"
	MPIFinalize = "finalize"
	MPIAbort    = "abort"
	// MPILost says that the program has ended without MPI_Finalize.
	MPILost = "lost"
)

// MPIEvent is a step in the life of an MPI program.
type MPIEvent struct {
	Rank int
	Kind string
	// Code is MPI_Abort's.
	Code int
}

// Fence is a node's part in a fence. Fences of the same members match in order.
type Fence struct {
	// Members holds ascending ranks. Nil means all.
	Members []int
}
