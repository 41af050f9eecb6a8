package jobserver

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/internal/process/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/watchdog"
)

// pollTimeout is how long a node may take to report.
const pollTimeout = 3 * time.Second

// status takes snapshots of the job, for gorun status and for the watchdog.
type status struct {
	server   *Server
	lastPoll int
	polls    map[int]*poll
}

// poll is a snapshot that nodes have yet to complete.
type poll struct {
	snapshot *watchdog.Snapshot
	// missing counts the reports that have yet to come.
	missing int
	taken   func(*watchdog.Snapshot)
}

func newStatus(server *Server) *status { return &status{server: server, polls: map[int]*poll{}} }

// feature also listens on the coordinator's machine, which may run no agent. The job does not depend on that.
func (s *status) feature() feature {
	f, job := feature{routes: s.routes}, s.server.job
	name := fmt.Sprintf("%s%s.%d.coordinator", agentapi.SocketPrefix(), job.ID, job.Attempt)
	if listener, err := net.Listen("unix", name); err == nil {
		go service.Accept(listener, func(conn net.Conn) { go s.serve(conn) }, func(error) {})
		f.close = func() { _ = listener.Close() } // nothing is left to do about a socket that will not close
	}
	return f
}

func (s *status) routes(node int) wire.Router {
	return wire.Router{
		watchdog.TypeReport.To(s.collect),
		service.TypeStatus.Handle(func(info agentapi.JobInfo, f wire.Frame) error {
			s.take(func(snapshot *watchdog.Snapshot) {
				s.server.reply(snapshot.Status(info), nil, ticket{node, f.ID})
			})
			return nil
		}),
	}
}

// serve answers gorun ps, gorun status, gorun stacks and gorun attach.
func (s *status) serve(conn net.Conn) {
	const idleTimeout = time.Minute
	c := service.Admit(conn)
	if c == nil {
		return
	}
	describe := func() agentapi.JobInfo { return s.server.all.Describe(s.server.clock) }
	requests := wire.Router{
		agentapi.TypeDescribe.Handle(func(_ wire.None, f wire.Frame) error {
			c.Reply(f.ID, describe())
			return nil
		}),
		agentapi.TypeStatus.Handle(func(_ wire.None, f wire.Frame) error {
			s.take(func(all *watchdog.Snapshot) { c.Reply(f.ID, all.Status(describe())) })
			return nil
		}),
		agentapi.TypeAttach.Handle(func(request agentapi.Attach, f wire.Frame) error {
			return s.server.attachments.pass(request, func(answer agentapi.Attached) { c.Reply(f.ID, answer) })
		}),
	}
	requests = append(requests, agentapi.TypeStacks.Handle(func(request agentapi.StacksRequest, f wire.Frame) error {
		return s.server.stacks.answer(request, func(groups []stack.Group) { c.Reply(f.ID, groups) })
	}))
	idle := time.AfterFunc(idleTimeout, func() { _ = c.Close() }) // which ends Serve
	defer idle.Stop()
	c.Serve(func(f wire.Frame) error {
		idle.Reset(idleTimeout)
		if !requests.Has(f) {
			return fmt.Errorf("the coordinator does not serve %q", f.Type)
		}
		err := errors.New("the job has ended")
		s.server.whileOpen(func() { err = requests.Dispatch(f) })
		return err
	})
}

// take asks every node for a report, and calls taken when all have answered or their time is up.
func (s *status) take(taken func(*watchdog.Snapshot)) {
	s.lastPoll++
	id := s.lastPoll
	s.polls[id] = &poll{snapshot: watchdog.NewSnapshot(s.server.all), missing: len(s.server.out), taken: taken}
	s.server.sendToEach(watchdog.TypePoll.Frame(id)) // in a tree, a silent node would make others seem so
	s.server.after(pollTimeout, func() { s.finish(id) })
}

func (s *status) collect(report watchdog.Report) {
	if p := s.polls[report.Poll]; p != nil {
		p.snapshot.AddReport(report)
		p.missing--
		if p.missing == 0 {
			s.finish(report.Poll)
		}
	}
}

func (s *status) finish(id int) {
	p := s.polls[id]
	if p == nil {
		return
	}
	delete(s.polls, id)
	for _, w := range s.server.waiting {
		if w.rank < len(p.snapshot.Ranks) { // else it was spawned meanwhile
			p.snapshot.AddWait(w.rank, w.operation, s.server.clock.Now()-w.since, w.missing())
		}
	}
	p.snapshot.Finish()
	p.taken(p.snapshot)
}
