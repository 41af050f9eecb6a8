package agentapi

import (
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
)

// The requests of the PMIx server. They need no TypeJoin. Ranks have their numbers in the job, where
// those that are spawned follow the earlier ones.
const (
	// TypeMPI reports what a rank of this node has done. The reply is empty.
	TypeMPI wire.Message[MPIEvent] = "mpi"
	// TypeFence gathers one payload from each node that has members. The reply has them end to end.
	TypeFence wire.Message[Fence] = "fence"
	// TypeSpawn starts an MPI world. The reply is its number.
	TypeSpawn wire.Message[Spawn] = "spawn"
	// TypeName uses the job's published names. The reply is a [Named].
	TypeName wire.Message[Name] = "name"
	// TypeFetch asks a rank's own server for the addresses of that rank, which are the reply's payload.
	TypeFetch wire.Message[int] = "fetch"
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

// Fence is a node's part in a fence. Fences of the same members and group match in order.
type Fence struct {
	// Members holds ascending ranks. Nil means those that the job started with.
	Members []int
	// Group names the PMIx group that the fence makes or ends, if any.
	Group []byte
}

// Spawn is a call of MPI_Comm_spawn_multiple. Texts are bytes, since JSON would replace invalid UTF-8.
type Spawn struct {
	// Parent is the rank that calls.
	Parent   int
	Programs []SpawnProgram
	// Values is what PMI's key-value space of the new world holds at first.
	Values map[string]string
	// Awaited says that the parent waits until the new ranks call MPI_Init.
	Awaited bool
}

// SpawnProgram is one command of a [Spawn].
type SpawnProgram struct {
	Ranks     int
	Args, Env [][]byte
	// These are the info keys wdir, path, host and hostfile.
	Dir, Path, Hosts, HostFile []byte
}

// Actions of Name.
const (
	NamePublish   = "publish"
	NameLookup    = "lookup"
	NameUnpublish = "unpublish"
)

// Name is a request to the job's published names.
type Name struct {
	Action string
	Key    []byte
	// Entry is what to publish.
	Entry
	// Wait has a lookup wait for the name, for Timeout at most if that is positive.
	Wait    bool
	Timeout time.Duration
}

// Entry is what is published under a name.
type Entry struct {
	Publisher int
	Value     []byte
	// Binary says that Value is no string to PMIx.
	Binary bool
	// Once has the first lookup take the entry away. Such entries queue up under one name.
	Once bool
}

// Named answers a [Name].
type Named struct {
	// Done is false if the name is taken, for a publication, and otherwise if it is unknown.
	Done bool
	Entry
}
