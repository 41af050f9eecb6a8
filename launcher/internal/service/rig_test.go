package service_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/jobserver"
	"github.com/gorun-hpc/gorun/launcher/internal/service/nodeserver"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

const timeout = 30 * time.Second

// rig is a job's servers, joined in this process.
type rig struct {
	job    service.Job
	server *jobserver.Server
	nodes  []*nodeserver.Server
	failed chan service.Failure
	// uplinks hold back a node's frames while they are locked.
	uplinks []sync.Mutex

	mu       sync.Mutex
	warned   []string
	culprits map[int]int
}

// twoNodes starts a job with ranks 0 and 2 on node0, and rank 1 on node1.
func twoNodes(t *testing.T) *rig { return start(t, jobserver.Config{}, 0, 1, 0) }

// start starts a job, given each rank's node.
func start(t *testing.T, config jobserver.Config, nodes ...int) *rig {
	t.Helper()
	j := &rig{failed: make(chan service.Failure, 1), culprits: map[int]int{}}
	j.job = service.Job{ID: "test-" + rand.Text()[:12], Nodes: nodes, Trace: config.Trace != nil}
	for node := range slices.Max(nodes) + 1 {
		j.job.Hosts = append(j.job.Hosts, fmt.Sprint("node", node))
	}
	j.nodes, j.uplinks = make([]*nodeserver.Server, len(j.job.Hosts)), make([]sync.Mutex, len(j.job.Hosts))
	config.Job = j.job
	nodesExist := make(chan struct{})
	defer close(nodesExist)
	config.Send = func(node int, f wire.Frame) {
		<-nodesExist
		j.nodes[node].Deliver(f)
	}
	config.Fail = func(failure service.Failure) { j.failed <- failure }
	config.Blame = func(rank, culprit int) {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.culprits[rank] = culprit
	}
	config.Warn = func(text string) {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.warned = append(j.warned, text)
	}
	j.server = jobserver.New(config)
	t.Cleanup(j.server.Close)
	for node := range j.nodes {
		server, err := nodeserver.New(nodeserver.Config{Job: j.job, Node: node, Send: func(f wire.Frame) {
			j.uplinks[node].Lock()
			defer j.uplinks[node].Unlock()
			j.server.Deliver(node, f)
		}})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(server.Close)
		j.nodes[node] = server
	}
	for rank, node := range nodes {
		j.nodes[node].RankStarted(rank, os.Getpid())
	}
	return j
}

func (j *rig) place(rank int) env.Rank {
	node := j.job.Nodes[rank]
	local := j.job.RanksOn(node)
	return env.Rank{
		Rank: rank, Size: j.job.Size(), LocalRank: slices.Index(local, rank), LocalSize: len(local), NodeRank: node,
		JobID: j.job.ID, Socket: j.nodes[node].Socket(), Device: env.NoDevice, Backend: "shm",
		Placement: env.PlacementAuto, StreamPolicy: env.PolicyAuto, Streams: env.DefaultStreams,
	}
}

func (j *rig) exit(rank int) { j.nodes[j.job.Nodes[rank]].RankExited(rank, "exited with status 0") }

func (j *rig) suspend(on bool) {
	j.server.Suspend(on)
	for _, node := range j.nodes {
		node.Suspend(on)
	}
}

func (j *rig) warnings() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.warned)
}

func (j *rig) culprit(rank int) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	if culprit, blamed := j.culprits[rank]; blamed {
		return culprit
	}
	return agentapi.NoRank
}

func deadline(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for limit := time.Now().Add(timeout); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("never saw: %s", what)
		}
	}
}

func join(t *testing.T, j *rig, rank int) *rankconn.Member {
	t.Helper()
	m, err := rankconn.Join(deadline(t), j.place(rank))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

func wantFailure(t *testing.T, err error, culprit int, text string) {
	t.Helper()
	failure, ok := errors.AsType[*backend.RankError](err)
	if !ok || failure.Culprit != culprit || !strings.Contains(failure.Message, text) {
		t.Errorf("got %#v, want culprit %d and %q", err, culprit, text)
	}
}

func dial(t *testing.T, j *rig, rank int) *agentapi.Client {
	t.Helper()
	client, err := agentapi.Dial(deadline(t), j.place(rank).Socket, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}

func status(t *testing.T, j *rig) (s agentapi.Status) {
	t.Helper()
	client := dial(t, j, 0)
	defer client.Close()
	if _, err := client.Call(deadline(t), agentapi.TypeStatus.Frame(wire.None{}), nil, &s); err != nil {
		t.Fatal(err)
	}
	return s
}
