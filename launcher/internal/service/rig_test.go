package service_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Options describes a job. Only Nodes is needed.
type Options struct {
	// Nodes holds the node number of each rank. Node i is the host "nodei".
	Nodes []int
	// Configure, if set, edits each rank's variables. By default the backend is shm, with no device.
	Configure func(*env.Rank)

	// These are as in service.NodeConfig and service.CenterConfig.
	PMI                          bool
	StartPlugin                  func(context.Context, service.PluginRequest) (agentapi.PluginStarted, func(), error)
	CollectiveTimeout, WarnAfter time.Duration
	Trace                        *service.Trace
}

// Job is a running job, which ends with the test.
type Job struct {
	Center *service.Center
	Nodes  []*service.Node

	t      testing.TB
	places []env.Rank
	failed chan service.Failure

	mu       sync.Mutex
	warnings []string
	culprits map[int]int
}

// Local starts a job of that many ranks on one node.
func Local(t testing.TB, ranks int) *Job {
	t.Helper()
	return Start(t, Options{Nodes: make([]int, ranks)})
}

// Start starts a job.
func Start(t testing.TB, options Options) *Job {
	t.Helper()
	j := &Job{t: t, failed: make(chan service.Failure, 1), culprits: map[int]int{}}
	description := service.Job{ID: "test-" + rand.Text()[:12], Nodes: options.Nodes, Command: []string{t.Name()}, Trace: options.Trace != nil}
	for node := range slices.Max(options.Nodes) + 1 {
		description.Hosts = append(description.Hosts, fmt.Sprint("node", node))
	}
	j.Nodes = make([]*service.Node, len(description.Hosts))
	j.Center = service.NewCenter(service.CenterConfig{
		Job: description, CollectiveTimeout: options.CollectiveTimeout, WarnAfter: options.WarnAfter, Trace: options.Trace,
		Send: func(node int, f wire.Frame) { j.Nodes[node].Deliver(f) },
		Fail: func(failure service.Failure) { j.failed <- failure },
		Blame: func(rank, culprit int) {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.culprits[rank] = culprit
		},
		Warn: func(text string) {
			j.mu.Lock()
			defer j.mu.Unlock()
			j.warnings = append(j.warnings, text)
		},
	})
	t.Cleanup(j.Center.Close)
	config := service.NodeConfig{Job: description, PMI: options.PMI, StartPlugin: options.StartPlugin}
	if len(j.Nodes) > 1 {
		config.Address, config.Secret = "127.0.0.1", []byte(rand.Text())
	}
	for node := range j.Nodes {
		config.Node, config.Send = node, func(f wire.Frame) { j.Center.Deliver(node, f) }
		var err error
		if j.Nodes[node], err = service.NewNode(config); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(j.Nodes[node].Close)
	}
	j.place(description, options.Configure)
	return j
}

func (j *Job) place(description service.Job, configure func(*env.Rank)) {
	sizes := make([]int, len(j.Nodes))
	for rank, node := range description.Nodes {
		j.places = append(j.places, env.Rank{
			Rank: rank, Size: len(description.Nodes), LocalRank: sizes[node], NodeRank: node,
			JobID: description.ID, Socket: j.Nodes[node].Socket(), Device: env.NoDevice, Backend: "shm",
			Placement: env.PlacementAuto, StreamPolicy: env.PolicyAuto, Streams: env.DefaultStreams,
		})
		sizes[node]++
		j.Nodes[node].RankStarted(rank, os.Getpid())
	}
	for rank, node := range description.Nodes {
		j.places[rank].LocalSize = sizes[node]
		if configure != nil {
			configure(&j.places[rank])
		}
	}
}

// Size returns the number of ranks.
func (j *Job) Size() int { return len(j.places) }

// Place returns what a rank's variables say.
func (j *Job) Place(rank int) env.Rank { return j.places[rank] }

// Environ returns a rank's variables, to add to a child process's.
func (j *Job) Environ(rank int) []string { return j.places[rank].Environ() }

// Getenv returns a rank's view of the environment, which holds its variables alone.
func (j *Job) Getenv(rank int) func(string) string { return job.Strings(j.Environ(rank)).Getenv }

// Node returns the node that a rank runs on.
func (j *Job) Node(rank int) *service.Node { return j.Nodes[j.places[rank].NodeRank] }

// Run calls body for every rank at once, waits, and reports each error to the
// test. A rank whose body fails exits, so that the others do not wait for it.
// Run may be called again, as a script runs programs in turn.
func (j *Job) Run(body func(rank int, getenv func(string) string) error) {
	j.t.Helper()
	var ranks sync.WaitGroup
	for rank := range j.places {
		ranks.Go(func() {
			if err := body(rank, j.Getenv(rank)); err != nil {
				j.t.Errorf("rank %d: %v", rank, err)
				j.Exit(rank, "exited with status 1")
			}
		})
	}
	ranks.Wait()
}

// Exit ends a rank. how is a predicate, such as "was killed by SIGKILL".
func (j *Job) Exit(rank int, how string) { j.Node(rank).RankExited(rank, how) }

// Suspend is Ctrl-Z, or with false, fg.
func (j *Job) Suspend(on bool) {
	j.Center.Suspend(on)
	for _, node := range j.Nodes {
		node.Suspend(on)
	}
}

// Warnings returns what the launcher would have printed so far.
func (j *Job) Warnings() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.warnings)
}

// Culprit returns the rank that a rank's latest failure is put down to, or agentapi.NoRank.
func (j *Job) Culprit(rank int) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	if culprit, blamed := j.culprits[rank]; blamed {
		return culprit
	}
	return agentapi.NoRank
}

// Failed delivers the failure with which the launcher would end the job.
func (j *Job) Failed() <-chan service.Failure { return j.failed }
