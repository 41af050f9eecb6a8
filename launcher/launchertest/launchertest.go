// Package launchertest runs a job's services in the test's own process, on one node
// or several, so that ranks can be goroutines. Plugins are real processes.
package launchertest

import (
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/jobserver"
	"github.com/gorun-hpc/gorun/launcher/internal/service/nodeserver"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Options describes a job. Only Nodes is needed.
type Options struct {
	// Nodes holds the node number of each rank. Node i is the host "nodei".
	Nodes []int
	// Configure, if set, edits each rank's variables. By default the backend is shm, with no device.
	Configure func(*env.Rank)
}

// Job is a running job, which ends with the test.
type Job struct {
	t      testing.TB
	places []env.Rank
	nodes  []*nodeserver.Server

	mu       sync.Mutex
	warnings []string
}

// Local starts a job of that many ranks on one node.
func Local(t testing.TB, ranks int) *Job {
	t.Helper()
	return Start(t, Options{Nodes: make([]int, ranks)})
}

// Start starts a job.
func Start(t testing.TB, options Options) *Job {
	t.Helper()
	j := &Job{t: t}
	description := service.Job{ID: "test-" + rand.Text()[:12], Nodes: options.Nodes, Command: []string{t.Name()}}
	for node := range slices.Max(options.Nodes) + 1 {
		description.Hosts = append(description.Hosts, fmt.Sprint("node", node))
	}
	j.nodes = make([]*nodeserver.Server, len(description.Hosts))
	nodesExist := make(chan struct{})
	defer close(nodesExist)
	jobServer := jobserver.New(jobserver.Config{
		Job: description,
		Send: func(node int, f wire.Frame) {
			<-nodesExist
			j.nodes[node].Deliver(f)
		},
		Fail: func(failure service.Failure) { t.Log("gorun would end the job:", failure.Message) },
		Warn: func(text string) {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.warnings = append(j.warnings, text)
		},
	})
	t.Cleanup(jobServer.Close)
	config := nodeserver.Config{Job: description}
	if len(j.nodes) > 1 {
		config.Address, config.Secret = "127.0.0.1", []byte(rand.Text())
	}
	for node := range j.nodes {
		config.Node, config.Send = node, func(f wire.Frame) { jobServer.Deliver(node, f) }
		var err error
		if j.nodes[node], err = nodeserver.New(config); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(j.nodes[node].Close)
	}
	for rank, node := range options.Nodes {
		local := description.RanksOn(node)
		j.places = append(j.places, env.Rank{
			Rank: rank, Size: description.Size(), LocalRank: slices.Index(local, rank), LocalSize: len(local),
			NodeRank: node, JobID: description.ID, Socket: j.nodes[node].Socket(), Device: env.NoDevice, Backend: "shm",
			Placement: env.PlacementAuto, StreamPolicy: env.PolicyAuto, Streams: env.DefaultStreams,
		})
		if options.Configure != nil {
			options.Configure(&j.places[rank])
		}
		j.nodes[node].RankStarted(rank, os.Getpid())
	}
	return j
}

// Size returns the number of ranks.
func (j *Job) Size() int { return len(j.places) }

// Place returns what a rank's variables say.
func (j *Job) Place(rank int) env.Rank { return j.places[rank] }

// Run calls body for every rank at once, waits, and reports each error to the
// test. A rank whose body fails exits, so that the others do not wait for it.
// Run may be called again, as a script runs programs in turn.
func (j *Job) Run(body func(rank int, getenv func(string) string) error) {
	j.t.Helper()
	var ranks sync.WaitGroup
	for rank, place := range j.places {
		ranks.Go(func() {
			if err := body(rank, job.Strings(place.Environ()).Getenv); err != nil {
				j.t.Errorf("rank %d: %v", rank, err)
				j.nodes[place.NodeRank].RankExited(rank, "exited with status 1")
			}
		})
	}
	ranks.Wait()
}

// Warnings returns what the launcher would have printed so far.
func (j *Job) Warnings() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.warnings)
}
