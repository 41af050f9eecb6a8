// Package guest serves collectives to ranks that another launcher has started, such as torchrun.
//
// The first rank of each node runs it as a process, which outlives that rank if need be. It runs the node's services,
// and on node 0 the job's. A rank holds a connection, its lifeline, for as long as it is a member, and the process ends
// with the last of them. docs/dev/protocol.md has the messages.
package guest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/nodeserver"
)

// Command is the hidden subcommand that calls Serve.
const Command = "node-guest"

// request comes on standard input.
type request struct {
	ID    string
	Nodes []int
	Hosts []string
	Node  int
	// First holds the addresses in node 0's report.
	First []string
}

// report goes to standard output, and from there to the other ranks. It holds no secret.
type report struct {
	Socket    string   `json:",omitempty"`
	Addresses []string `json:",omitempty"`
	Failure   string   `json:",omitempty"`
}

// greeting opens a lifeline, and welcome answers it once all nodes have met.
type greeting struct{ Rank, PID int }

type welcome struct {
	Variables []string `json:",omitempty"`
	Failure   string   `json:",omitempty"`
}

type guest struct {
	job  service.Job
	node int
	// ready is closed when server or failure is set.
	ready   chan struct{}
	server  *nodeserver.Server
	failure error

	mu sync.Mutex
	// holders counts the lifelines and standard input. The last to go calls unheld.
	holders int
	unheld  func()
}

// Serve takes over the process, and returns when no rank needs it any more.
func Serve(ctx context.Context) error {
	// A scheduler signals every process of a job, and ranks that save their state in answer still need collectives.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1,
		syscall.SIGUSR2, syscall.SIGPIPE)
	var r request
	if err := json.NewDecoder(os.Stdin).Decode(&r); err != nil || !r.valid() {
		return fmt.Errorf("%[1]s is started by gorun's Python package: write ./%[1]s for a program of that name",
			Command)
	}
	ctx, unheld := context.WithCancel(ctx)
	defer unheld()
	g := &guest{
		job:  service.Job{ID: r.ID, Nodes: r.Nodes, Hosts: r.Hosts, Command: []string{"torch.distributed"}},
		node: r.Node, ready: make(chan struct{}), holders: 1, unheld: unheld,
	}
	socket := fmt.Sprintf("@gorun-guest/%d/%s.%d", os.Geteuid(), r.ID, r.Node)
	lifelines, listenErr := net.Listen("unix", socket)
	links, linkErr := newLinks(g.job, r.Node)
	if err := errors.Join(listenErr, linkErr); err != nil {
		return json.NewEncoder(os.Stdout).Encode(report{Failure: err.Error()})
	}
	defer lifelines.Close()
	if err := json.NewEncoder(os.Stdout).Encode(report{Socket: socket, Addresses: links.addresses()}); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // it ends once the first rank has joined, or has died
		g.hold(-1)
	}()
	go service.Accept(lifelines, g.admit, func(err error) { warn(err.Error()) })

	g.server, g.failure = links.open(ctx, r.First)
	close(g.ready)
	<-ctx.Done()
	if g.failure == nil {
		g.server.Close()
		links.awaitOthers()
	}
	return nil
}

func (r *request) valid() bool {
	return len(r.Nodes) > 0 && slices.Min(r.Nodes) == 0 && slices.Max(r.Nodes) == len(r.Hosts)-1 &&
		slices.Contains(r.Nodes, r.Node)
}

func warn(text string) { fmt.Fprintln(os.Stderr, "gorun:", text) }

func (g *guest) hold(change int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.holders += change; g.holders == 0 {
		g.unheld()
	}
}

// admit takes a lifeline from this user, and closes any other.
func (g *guest) admit(conn net.Conn) {
	if service.Admit(conn) == nil {
		return
	}
	g.hold(1)
	go func() {
		defer g.hold(-1)
		defer conn.Close()
		g.follow(conn)
	}()
}

// follow tells a rank its variables, and tells the services when it has gone.
func (g *guest) follow(lifeline net.Conn) {
	var hello greeting
	local := g.job.RanksOn(g.node)
	if json.NewDecoder(lifeline).Decode(&hello) != nil || !slices.Contains(local, hello.Rank) {
		return
	}
	gone := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, lifeline) // an error ends it too
		close(gone)
	}()
	select {
	case <-g.ready:
	case <-gone:
		g.unheld() // the world cannot form without it
		return
	}
	if g.failure != nil {
		_ = json.NewEncoder(lifeline).Encode(welcome{Failure: g.failure.Error()}) // the rank may have gone
		return
	}
	g.server.RankStarted(hello.Rank, hello.PID)
	place := env.Rank{
		Rank: hello.Rank, Size: g.job.Size(), LocalRank: slices.Index(local, hello.Rank), LocalSize: len(local),
		NodeRank: g.node, JobID: g.job.ID, Socket: g.server.Socket(), Device: env.NoDevice, Streams: env.DefaultStreams,
	}
	_ = json.NewEncoder(lifeline).Encode(welcome{Variables: place.Environ()}) // likewise
	<-gone
	g.server.RankExited(hello.Rank, "has exited or left its process group")
}
