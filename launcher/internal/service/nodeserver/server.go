// Package nodeserver is an agent's part of the job's services. It serves package
// agentapi on the agent's socket, and asks the job server whatever spans nodes.
//
// The [Server] keeps the connections and calls its features, one event at a
// time. Nothing is allocated for a world until a rank joins it.
package nodeserver

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/mpi"
	"github.com/gorun-hpc/gorun/launcher/internal/service/watchdog"
)

// Config configures a [Server].
type Config struct {
	Job  service.Job
	Node int
	// Address and Secret are handed to members, as in agentapi.Joined.
	Address string
	Secret  []byte
	// These are as in mpi.Config.
	PMI, PMIx, PMIPort bool
	Environ            []string
	// Reaper is the agent's, for plugins.
	Reaper *process.Reaper
	// Inspect has the ranks publish the operations of NCCL and Gloo, and allows reading their stacks.
	Inspect bool
	// GaveUp, if not nil, reports whether a collective has failed in a rank that has started.
	GaveUp func(rank int) bool
	// Attach, if not nil, serves gorun attach for one of the node's ranks. It may block briefly.
	Attach func(agentapi.Attach) agentapi.Attached
	// PluginOutput, if not nil, returns where a rank's plugin prints, in whole lines.
	PluginOutput func(rank int) io.Writer
	// Send takes a frame to the job server's Deliver. It may block. Frames come in order, one at a time.
	Send func(wire.Frame)
}

// Server is the services of one node. Its methods may be called concurrently.
type Server struct {
	config   Config
	node     *service.Node
	cancel   context.CancelFunc
	listener net.Listener
	mpi      *mpi.Server
	worlds   *worlds
	probes   *probes
	// features add their requests to a new connection, with the lock held.
	features []func(*client)
	// messages come from the job server.
	messages wire.Router
	closing  sync.Once

	mu    sync.Mutex
	clock *service.Clock
}

// New starts to listen on the node's socket.
func New(config Config) (*Server, error) {
	ctx, cancel := context.WithCancel(context.Background())
	node := service.NewNode(ctx, &config.Job, config.Node, config.Send)
	listener, err := net.Listen("unix", node.Socket())
	if err != nil {
		cancel()
		return nil, fmt.Errorf("open the agent's socket: %w", err)
	}
	s := &Server{config: config, node: node, cancel: cancel, listener: listener, clock: service.NewClock()}
	s.mpi = mpi.NewServer(node, mpi.Config{
		PMI: config.PMI, PMIx: config.PMIx, PMIPort: config.PMIPort, Environ: config.Environ, Secret: config.Secret,
		Reaper: config.Reaper,
	})
	s.worlds = newWorlds(s)
	s.probes = newProbes(s)
	status := &status{server: s}
	s.features = []func(*client){
		s.worlds.connected,
		segments{}.connected,
		s.servePlugins,
		serveShell,
		serveTasks,
		serveReports,
		s.probes.connected,
		status.connected,
		s.serveStacks,
		serveAttach,
		func(c *client) { c.handle(s.mpi.Requests(c.Conn)...) },
	}
	s.messages = wire.Router{
		service.TypeAnswer.Handle(node.Settle),
		service.TypeNotices.To(func(notices []service.Notice) {
			for _, notice := range notices {
				s.worlds.spread(notice)
			}
		}),
		service.TypeFetch.Handle(s.mpi.Fetch),
		service.TypeAttach.Handle(s.answerAttach),
		watchdog.TypePoll.To(status.answerPoll),
		watchdog.TypeCapture.To(func(request watchdog.Capture) { go s.answerCapture(request) }),
	}
	node.Tasks.Go(status.sample)
	node.Serve(listener, s.serve)
	return s, nil
}

// locked runs an event.
func (s *Server) locked(event func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	event()
}

// Socket returns the value of env.VarSocket.
func (s *Server) Socket() string { return s.node.Socket() }

// RankBound is [mpi.Server.RankBound].
func (s *Server) RankBound(rank int, cpus []int) { s.mpi.RankBound(rank, cpus) }

// Prepare is [mpi.Server.Prepare].
func (s *Server) Prepare(rank int) ([]string, []*os.File, error) { return s.mpi.Prepare(rank) }

// PrepareWorld is [mpi.Server.PrepareWorld].
func (s *Server) PrepareWorld(w *service.MPIWorld) error { return s.mpi.PrepareWorld(w) }

// AddWorld adds the ranks of the world that was prepared last.
func (s *Server) AddWorld(w *service.MPIWorld) { s.node.AddWorld(w) }

// RankStarted records a rank's process.
func (s *Server) RankStarted(rank, pid int) { s.node.Rank(rank).PID.Store(int64(pid)) }

// RankExited fails all that waits for the rank. how is a predicate, such as
// "exited with status 0". When it returns, what the rank said last, such as whom
// it blames or MPI_Abort, has been passed to Send.
func (s *Server) RankExited(number int, how string) {
	rank, news := s.node.Rank(number), false
	s.locked(func() { news = rank.End(how) }) // not in the middle of a join
	if !news {
		return
	}
	rank.Drain()
	s.locked(func() {
		clean := how == process.Exit{}.String()
		s.node.Tell(service.TypeExit.Frame(service.Exit{Departure: rank.Departure(how), Clean: clean}))
		s.worlds.freeUnused()
	})
	s.node.Flush()
}

// Suspend stops the clock that times operations and plugins, or starts it again.
func (s *Server) Suspend(on bool) { s.locked(func() { s.clock.Suspend(on) }) }

// Deliver handles a frame from the job server. It does not block.
func (s *Server) Deliver(f wire.Frame) {
	s.locked(func() {
		if s.node.Context.Err() == nil {
			_ = s.messages.Dispatch(f) // the job server has the same version, so its frames decode
		}
	})
}

// Close disconnects every client, waits for plugins to end and frees the shared memory.
func (s *Server) Close() {
	s.closing.Do(func() {
		s.cancel()
		_ = s.listener.Close() // nothing is left to do about a socket that will not close
		s.mpi.Close()
		s.node.Tasks.Wait()
		s.probes.hooks.Close()
		s.locked(s.worlds.freeAll)
		s.node.Flush()
	})
}
