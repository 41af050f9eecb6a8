package agent

// The ranks of MPI_Comm_spawn, which join an attempt that runs.

import (
	"errors"
	"os"

	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/rankenv"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// preparedWorld is a world with this node's part of it, which has yet to start.
type preparedWorld struct {
	world    *service.MPIWorld
	launches []jobplan.Launch
}

// prepareWorld answers later, since a file system or the PMIx server may be slow.
func (t *attempt) prepareWorld(request nodeproto.Prepare) {
	t.preparing.Go(func() {
		launches, err := t.planWorld(&request)
		if err == nil {
			err = t.services.PrepareWorld(&request.World)
		}
		problem := ""
		if err != nil {
			problem = err.Error()
		}
		t.prepared.Store(&preparedWorld{&request.World, launches})
		t.agent.peer.Send(nodeproto.TypePrepared.Frame(problem))
	})
}

func (t *attempt) planWorld(request *nodeproto.Prepare) ([]jobplan.Launch, error) {
	if t.failed.Load() {
		return nil, errors.New("the node has failed")
	}
	plan, world := t.start.Plan, &request.World
	plan.Size, plan.ProgramSizes, plan.Nodes = world.Size(), nil, nil
	for _, program := range request.Programs {
		plan.ProgramSizes = append(plan.ProgramSizes, program.Ranks)
	}
	for _, host := range world.Hosts {
		plan.Nodes = append(plan.Nodes, jobplan.PlacedNode{Name: host})
	}
	for rank, node := range world.Nodes {
		plan.Nodes[node].Ranks = append(plan.Nodes[node].Ranks, rank)
	}
	// A node with a command line of its own may have fewer programs than the coordinator.
	ancestor := t.spec.Programs[min(request.Ancestor, len(t.spec.Programs)-1)]
	site := rankenv.Site{Node: t.start.Node, Survey: t.survey, Environ: os.Environ()}
	return rankenv.Spawned(*t.spec, request.Programs, ancestor, &plan, world.First, t.start.Attempt, site)
}

// spawnWorld returns while the ranks are still starting, so that a stop or the end of the stream holds back the rest.
func (t *attempt) spawnWorld() {
	prepared := t.prepared.Swap(nil)
	t.collector.Share()
	t.services.AddWorld(prepared.world)
	var ranks []*rank
	for i := range prepared.launches {
		launch := &prepared.launches[i]
		ranks = append(ranks, &rank{number: launch.Rank, launch: launch, settled: make(chan struct{})})
	}
	t.mu.Lock()
	t.ranks = append(t.ranks, ranks...)
	t.mu.Unlock()
	t.startRanks(ranks, &t.spawning)
}
