package service

import (
	"errors"
	"net"
	"os"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/launcher/internal/queue"
)

// Accept passes on the listener's connections until it closes. After any other error it tries again.
func Accept(listener net.Listener, accepted func(net.Conn), failed func(error)) {
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			failed(err)
			time.Sleep(100 * time.Millisecond)
		default:
			accepted(conn)
		}
	}
}

// Conn is the server's end of a connection that speaks package agentapi. Sending never blocks.
type Conn struct {
	*net.UnixConn
	frames *wire.Conn
	out    *queue.Queue[wire.Frame]
}

// Admit takes over a Unix connection. It closes one that is not from this process's user, and returns nil.
func Admit(conn net.Conn) *Conn {
	c := &Conn{UnixConn: conn.(*net.UnixConn)}
	stream := ipc.NewFileConn(c.UnixConn)
	if _, uid, err := stream.Peer(); err != nil || uid != os.Geteuid() {
		_ = stream.Close() // nothing was written
		return nil
	}
	c.frames = wire.NewConn(stream)
	c.out = queue.New(func(f wire.Frame) {
		_ = c.frames.Send(f) // Serve notices a client that has gone
		wire.CloseFiles(f.Files)
	})
	return c
}

// Serve gives each request to handle, and answers with its error if there is one. When the requests end, it closes c.
func (c *Conn) Serve(handle func(wire.Frame) error) {
	defer c.frames.Close()
	for {
		f, err := c.frames.Receive()
		if err != nil {
			return
		}
		wire.CloseFiles(f.Files) // no request carries any
		if err := handle(f); err != nil {
			c.Refuse(f.ID, err)
		}
	}
}

// Notify sends a notice.
func (c *Conn) Notify(notice agentapi.Notice) { c.out.Put(agentapi.TypeNotice.Frame(notice)) }

// Reply answers the request with that ID, and takes over the files. body may be nil.
func (c *Conn) Reply(id uint32, body any, files ...*os.File) {
	f := agentapi.TypeReply.Frame(body)
	f.Files = files
	c.respond(f.With(id, nil))
}

// Refuse answers the request with a failure.
func (c *Conn) Refuse(id uint32, err error) {
	c.respond(agentapi.TypeFailure.Frame(AsError(err)).With(id, nil))
}

// Forward answers the request with the job server's answer.
func (c *Conn) Forward(id uint32, answer Answer) {
	if answer.Error != nil {
		c.Refuse(id, answer.Error)
		return
	}
	c.respond(wire.Frame{Type: string(agentapi.TypeReply), ID: id, Body: answer.Body, Payload: answer.Payload})
}

func (c *Conn) respond(f wire.Frame) {
	if f.ID == 0 {
		wire.CloseFiles(f.Files)
	} else {
		c.out.Put(f)
	}
}

// AsError returns err in the form that travels. Unless it has that form already, it blames no rank.
func AsError(err error) *agentapi.Error {
	if failure, ok := errors.AsType[*agentapi.Error](err); ok {
		return failure
	}
	return &agentapi.Error{Message: err.Error(), Culprit: agentapi.NoRank}
}
