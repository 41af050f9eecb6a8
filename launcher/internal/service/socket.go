package service

import (
	"context"
	"errors"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/ipc"
)

// client is one connection to the agent's socket. The node's lock guards it.
type client struct {
	input
	out outbox
	// ctx ends when the connection does.
	ctx  context.Context
	gone bool
	// tickets holds its requests that the Center has yet to answer.
	tickets map[uint32]bool

	// rank is known once it has joined a world or entered a shell collective.
	rank   int
	world  *nodeWorld
	plugin bool
	holds  map[string]int // by segment
	// shellWorld is where its shell collective continues, or 0.
	shellWorld int
	operation  string
}

func listen(name string) (*net.UnixListener, error) {
	return net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: name})
}

// acceptOwner passes on the connections of this process's user until the listener closes.
func acceptOwner(listener *net.UnixListener, accepted func(*net.UnixConn, *wire.Conn), failed func(error)) {
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			failed(err)
			time.Sleep(100 * time.Millisecond)
			continue
		}
		stream := ipc.NewFileConn(conn)
		if _, uid, err := stream.Peer(); err != nil || uid != os.Geteuid() {
			_ = stream.Close() // nothing was written
			continue
		}
		accepted(conn, wire.NewConn(stream))
	}
}

func (n *Node) accept() {
	acceptOwner(n.listener, func(conn *net.UnixConn, frames *wire.Conn) {
		n.tasks.Go(func() { n.serve(conn, frames) })
	}, func(err error) {
		n.tell(linkWarn, agentapi.Warning{Text: "the agent cannot accept a connection (see ulimit -n): " + err.Error()})
	})
}

func (n *Node) serve(conn *net.UnixConn, frames *wire.Conn) {
	defer frames.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c := &client{input: input{conn, make(chan struct{})}, ctx: ctx, tickets: map[uint32]bool{}, rank: agentapi.NoRank}
	c.out.send = func(f wire.Frame) {
		_ = frames.Send(f, nil) // the reader notices a client that has gone
		closeFiles(f.Files)
	}
	n.mu.Lock()
	open := !n.closed
	n.clients[c] = true
	n.mu.Unlock()

	for open {
		f, err := frames.Receive()
		if err != nil {
			break
		}
		closeFiles(f.Files) // no request carries any
		n.mu.Lock()
		if err := n.dispatch(c, f); err != nil {
			c.refuse(f.ID, err)
		}
		n.mu.Unlock()
	}
	n.mu.Lock()
	n.disconnect(c)
	n.mu.Unlock()
	close(c.read)
}

func closeFiles(files []*os.File) {
	for _, file := range files {
		_ = file.Close() // never written through
	}
}

func (c *client) reply(id uint32, body any, files ...*os.File) {
	if id == 0 {
		closeFiles(files)
		return
	}
	f := newFrame(string(agentapi.TypeReply), id, body, nil)
	f.Files = files
	c.out.post(f)
}

func (c *client) refuse(id uint32, err error) {
	if id != 0 {
		c.out.post(newFrame(string(agentapi.TypeFailure), id, asControlError(err), nil))
	}
}

func (n *Node) dispatch(c *client, f wire.Frame) error {
	switch f.Type {
	case string(agentapi.TypeJoin):
		return handle(f, func(request agentapi.Join) error { return n.join(c, f.ID, request) })
	case string(agentapi.TypeMeet):
		return handle(f, func(request agentapi.Meet) error { return n.meet(c, f, request) })
	case string(agentapi.TypeContinue):
		return handle(f, func(request agentapi.Continue) error {
			if c.shellWorld == 0 {
				return refusal("this connection has no collective to continue")
			}
			part := exchangePart{World: c.shellWorld, Rank: c.rank, Operation: c.operation, Timeout: request.Timeout}
			part.Key = strconv.Itoa(request.Round)
			n.relay(c, f, linkExchange, part, nil)
			return nil
		})
	case string(agentapi.TypeKV):
		return handle(f, func(request agentapi.KV) error {
			if len(f.Payload) > agentapi.MaxValue {
				return refusal("the value is over the limit of %d MiB", agentapi.MaxValue>>20)
			}
			if err := n.claim(c, request.Rank); err != nil {
				return err
			}
			n.relay(c, f, linkKV, request, nil)
			return nil
		})
	case string(agentapi.TypeMPI):
		return handle(f, func(event agentapi.MPIEvent) error {
			err := n.mpiEvent(event)
			if err == nil {
				c.reply(f.ID, nil)
			}
			return err
		})
	case string(agentapi.TypeFence):
		return handle(f, func(request agentapi.Fence) error { return n.fence(c, f, request) })
	case string(agentapi.TypeDescribe):
		c.reply(f.ID, n.job.describe(n.started, &n.clock))
	case string(agentapi.TypeStatus):
		n.status(c, f)
	case string(agentapi.TypeAudit):
		if c.world != nil {
			n.out.post(newFrame(linkAudit, 0, auditLog{World: c.world.number, Rank: c.rank}, f.Body))
		}
	case string(agentapi.TypeWarn):
		return handle(f, func(warning agentapi.Warning) error { n.tell(linkWarn, warning); return nil })
	case string(agentapi.TypeExchange), string(agentapi.TypeSegment), string(agentapi.TypeRelease), string(agentapi.TypeOpenComm), string(agentapi.TypeCloseComm),
		string(agentapi.TypeAbort), string(agentapi.TypeBlame), string(agentapi.TypeTrace), string(agentapi.TypeStartPlugin):
		if c.world == nil {
			return refusal("%q needs a %q first", f.Type, string(agentapi.TypeJoin))
		}
		return n.dispatchMember(c, f)
	default:
		return refusal("this agent does not know the request %q: start the job with a newer gorun", f.Type)
	}
	return nil
}

// claim ties a connection to one of the node's ranks.
func (n *Node) claim(c *client, rank int) error {
	if _, err := n.localRank(rank); err != nil {
		return err
	}
	if c.rank != agentapi.NoRank && c.rank != rank {
		return refusal("this connection belongs to rank %d", c.rank)
	}
	c.rank = rank
	return nil
}

// relay passes a request to the Center, and its answer back. observe, if not nil, sees the answer first.
func (n *Node) relay(c *client, request wire.Frame, kind string, body any, observe func(answer)) {
	if len(request.Payload) > maxGathered {
		c.refuse(request.ID, refusal("%d bytes is over the limit of %d", len(request.Payload), maxGathered))
		return
	}
	var ticket uint32
	id := request.ID
	ticket = n.ask(kind, body, request.Payload, func(a answer, payload []byte) {
		delete(c.tickets, ticket)
		if observe != nil {
			observe(a)
		}
		if a.Error != nil {
			c.refuse(id, a.Error)
		} else if id != 0 {
			c.out.post(wire.Frame{Type: string(agentapi.TypeReply), ID: id, Body: a.Body, Payload: payload})
		}
	})
	c.tickets[ticket] = true
}

func (n *Node) meet(c *client, f wire.Frame, request agentapi.Meet) error {
	if err := n.claim(c, request.Rank); err != nil {
		return err
	}
	n.leaveShellWorld(c)
	n.relay(c, f, linkMeet, request, func(a answer) {
		c.shellWorld, c.operation = a.World, "gorun "+request.Operation
		if c.gone { // the others met it as it was being withdrawn
			n.leaveShellWorld(c)
		}
	})
	return nil
}

func (n *Node) leaveShellWorld(c *client) {
	if c.shellWorld != 0 {
		n.tell(linkDeparted, departure{World: c.shellWorld, Rank: c.rank, Message: n.nameRank(c.rank) + " broke off " + c.operation})
		c.shellWorld = 0
	}
}

func (n *Node) disconnect(c *client) {
	c.gone = true
	delete(n.clients, c)
	for ticket := range c.tickets {
		n.out.post(newFrame(linkWithdraw, ticket, nil, nil))
	}
	n.leaveShellWorld(c)
	if c.world != nil {
		n.leave(c)
	}
}
