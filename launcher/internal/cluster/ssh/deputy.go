package ssh

import (
	"context"
	"io"
	"os"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tool"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// order has a deputy log in to another host. If that fails, it answers with the setup's ticket.
type order struct {
	// Path is where the coordinator has found ssh. A login's PATH may not lead there.
	Path   string
	Args   []string
	Script string
	Setup  setup
}

// serveOrders is the node's work as a deputy. It leaves every failure to the coordinator, which tries for itself.
func (o *setup) serveOrders() {
	own, err := newBundle(spawn.Options{Gorun: spawn.Self}, os.Getenv)
	if err != nil {
		return
	}
	conn, _, err := o.Callback.Dial(context.Background())
	if err != nil {
		return
	}
	defer conn.Close()
	coordinator := nodeset.NewConn(conn)
	_ = coordinator.Send(nodeset.Greeting{Name: o.OrdersTicket}) // the next read fails too
	for {
		var next order
		if coordinator.Receive(&next) != nil {
			return
		}
		go func() {
			if !next.carryOut(own.paths) {
				_ = coordinator.Send(next.Setup.Ticket) // as above
			}
		}()
	}
}

// carryOut reports whether the other host has joined the job. paths are this node's files for a copy of gorun.
func (o *order) carryOut(paths map[string]string) bool {
	path, err := tool.Find(nil, o.Path)
	if err != nil {
		path, err = tool.Find(nil, o.Args[0])
	}
	if err != nil {
		return false
	}
	// The login stays for the other node's last words, and the kernel ends it with this process.
	l, err := startLogin(process.Command{Path: path, Args: append(o.Args, remoteShell)}, os.Stderr)
	if err != nil {
		return false
	}
	files := bundle{paths: paths, script: o.Script}
	if g, err := files.bootstrap(nodeset.NewConn(l), o.Setup, &l.said); err != nil || g.Problem != "" {
		l.File.Close()
		l.process.Stop(0)
		return false
	}
	go func() {
		l.process.Wait()
		l.File.Close()
	}()
	return true
}

// callCoordinator is the start of a node that a deputy has logged in to.
func (o *setup) callCoordinator(deputy *nodeset.Conn, g nodeset.Greeting) (io.ReadWriteCloser, error) {
	g.Name = o.Ticket
	stream, err := o.Callback.Join(context.Background(), g)
	var outcome nodeset.Greeting
	if err != nil {
		outcome.Problem, err = "it has not joined", job.Exit(job.ExitInternal)
	}
	_ = deputy.Send(outcome) // the deputy is not needed any more
	return stream, err
}
