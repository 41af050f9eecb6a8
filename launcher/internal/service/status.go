package service

import (
	"fmt"
	"net"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
)

func (j *Job) describe(started time.Time, clock *jobClock) agentapi.JobInfo {
	return agentapi.JobInfo{
		ID: j.ID, Attempt: j.Attempt, Ranks: j.size(), Nodes: len(j.Hosts),
		Started: started, Command: j.Command, Suspended: clock.suspended(),
	}
}

func (n *Node) status(c *client, request wire.Frame) {
	status := agentapi.Status{Job: n.job.describe(n.started, &n.clock)}
	if status.Job.Suspended { // and so is the coordinator
		status.Ranks = n.report().Ranks
		c.reply(request.ID, status)
		return
	}
	n.ask(linkStatus, nil, nil, func(a answer, _ []byte) {
		if err := (wire.Frame{Body: a.Body}).Decode(&status.Ranks); err != nil {
			c.refuse(request.ID, err)
			return
		}
		c.reply(request.ID, status)
	})
}

func (c *Center) status(t ticket) {
	c.takePicture(func(p *picture) { c.answer([]ticket{t}, replyWith(p.ranks), nil) })
}

// serveStatus answers agentapi.TypeDescribe and agentapi.TypeStatus on the
// coordinator's machine, which may run no agent. The job does not depend on it.
func (c *Center) serveStatus() {
	listener, err := listen(fmt.Sprintf("%s%s.%d.coordinator", agentapi.SocketPrefix(), c.job.ID, c.job.Attempt))
	if err != nil {
		return
	}
	c.listener = listener
	go acceptOwner(listener, func(conn *net.UnixConn, frames *wire.Conn) { go c.serveObserver(conn, frames) }, func(error) {})
}

func (c *Center) serveObserver(conn *net.UnixConn, frames *wire.Conn) {
	const idleLimit = time.Minute
	defer frames.Close()
	observer := &client{out: outbox{send: func(f wire.Frame) { _ = frames.Send(f, nil) }}} // the reader notices a client that has gone
	for conn.SetDeadline(time.Now().Add(idleLimit)) == nil {
		f, err := frames.Receive()
		if err != nil {
			return
		}
		closeFiles(f.Files)
		c.mu.Lock()
		switch info := c.job.describe(c.started, &c.clock); {
		case c.closed:
			observer.refuse(f.ID, refusal("the job has ended"))
		case f.Type == string(agentapi.TypeDescribe):
			observer.reply(f.ID, info)
		case f.Type == string(agentapi.TypeStatus):
			c.takePicture(func(p *picture) { observer.reply(f.ID, agentapi.Status{Job: info, Ranks: p.ranks}) })
		default:
			observer.refuse(f.ID, refusal("the coordinator does not serve %q", f.Type))
		}
		c.mu.Unlock()
	}
}
