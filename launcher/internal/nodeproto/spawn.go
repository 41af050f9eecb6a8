package nodeproto

import (
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// MPI_Comm_spawn adds ranks to an attempt in two steps, so that either all of them start or none.
const (
	// TypePrepare goes to every node, which answers with TypePrepared.
	TypePrepare wire.Message[Prepare] = "prepare"
	// TypePrepared says why the node cannot start its ranks, or is empty.
	TypePrepared wire.Message[string] = "prepared"
	// TypeSpawn starts the world that was prepared last. It goes to every node, with that node's number of ranks.
	TypeSpawn wire.Message[int] = "spawn"
)

// Prepare describes the ranks of one MPI_Comm_spawn.
type Prepare struct {
	World    service.MPIWorld
	Programs []job.Program
	// Ancestor indexes Spec.Programs. It is the program from which the new ranks descend.
	Ancestor int
}
