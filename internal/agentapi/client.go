package agentapi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/ipc"
)

// ErrDisconnected is the error of every call once the connection has ended.
var ErrDisconnected = errors.New("the connection to gorun's agent has ended")

// Client is a connection to an agent. Its methods may be called concurrently.
type Client struct {
	conn *wire.Conn
	done chan struct{}

	mu      sync.Mutex
	lastID  uint32
	waiting map[uint32]chan wire.Frame
}

// Dial connects to the agent at socket, which must belong to this user.
// onNotice, if not nil, gets each notice in order and must not block.
func Dial(ctx context.Context, socket string, onNotice func(Notice)) (*Client, error) {
	var dialer net.Dialer
	raw, err := dialer.DialContext(ctx, "unix", socket)
	for errors.Is(err, syscall.EAGAIN) { // the backlog is full while many ranks start
		time.Sleep(time.Millisecond)
		raw, err = dialer.DialContext(ctx, "unix", socket)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reach gorun's agent (the job has ended, "+
			"or a container has its own network namespace): %w", err)
	}
	stream := ipc.NewFileConn(raw.(*net.UnixConn))
	_, uid, err := stream.Peer()
	if err == nil && uid != os.Geteuid() {
		err = fmt.Errorf("socket %s belongs to user %d: run as the user who started the job", socket, uid)
	}
	if err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	c := &Client{conn: wire.NewConn(stream), done: make(chan struct{}), waiting: map[uint32]chan wire.Frame{}}
	go c.receive(onNotice)
	return c, nil
}

func (c *Client) receive(onNotice func(Notice)) {
	defer close(c.done)
	for {
		f, err := c.conn.Receive()
		if err != nil {
			return
		}
		if TypeNotice.Is(f) {
			var notice Notice
			if onNotice != nil && f.Decode(&notice) == nil {
				onNotice(notice)
			}
		} else if reply := c.forget(f.ID); reply != nil {
			reply <- f
		} else {
			wire.CloseFiles(f.Files) // the caller gave up
		}
	}
}

func (c *Client) forget(id uint32) chan wire.Frame {
	c.mu.Lock()
	defer c.mu.Unlock()
	reply := c.waiting[id]
	delete(c.waiting, id)
	return reply
}

// Call sends a request and decodes the reply's body into result, unless that
// is nil. The returned frame holds the reply's payload and files. The agent's
// refusal is an [*Error].
func (c *Client) Call(ctx context.Context, request wire.Frame, payload []byte, result any) (wire.Frame, error) {
	reply := make(chan wire.Frame, 1)
	c.mu.Lock()
	c.lastID = max(c.lastID+1, 1)
	id := c.lastID
	c.waiting[id] = reply
	c.mu.Unlock()
	defer c.forget(id)

	switch err := c.conn.Send(request.With(id, payload)); {
	case errors.Is(err, syscall.EPIPE), errors.Is(err, syscall.ECONNRESET), errors.Is(err, net.ErrClosed):
		return wire.Frame{}, ErrDisconnected
	case err != nil:
		return wire.Frame{}, fmt.Errorf("send to gorun's agent: %w", err)
	}
	var f wire.Frame
	select {
	case f = <-reply:
	case <-ctx.Done():
		return f, context.Cause(ctx)
	case <-c.done:
		if len(reply) == 0 {
			return f, ErrDisconnected
		}
		f = <-reply
	}
	if TypeFailure.Is(f) {
		refusal := &Error{Culprit: NoRank}
		if err := f.Decode(refusal); err != nil {
			return f, err
		}
		return f, refusal
	}
	if result == nil {
		return f, nil
	}
	return f, f.Decode(result)
}

// Tell sends a request that has no reply. A lost connection shows in Done.
func (c *Client) Tell(request wire.Frame) {
	_ = c.conn.Send(request)
}

// Done is closed when the connection has ended.
func (c *Client) Done() <-chan struct{} { return c.done }

// Close ends the connection, after which onNotice is not called.
func (c *Client) Close() error {
	err := c.conn.Close()
	<-c.done
	return err
}

// SplitParts cuts the payload of an Exchanged or a Met into the members' parts.
func SplitParts(joined []byte, sizes []int) ([][]byte, error) {
	parts := make([][]byte, len(sizes))
	for i, size := range sizes {
		if size < 0 || size > len(joined) {
			return nil, errors.New("the agent's reply is cut short")
		}
		parts[i], joined = joined[:size:size], joined[size:]
	}
	return parts, nil
}

// SocketName returns the abstract socket on which a node of this user's job listens.
func SocketName(jobID string, attempt, node int) string {
	return fmt.Sprintf("%s%s.%d.%d", SocketPrefix(), jobID, attempt, node)
}

// SocketPrefix returns what the sockets of this user's jobs begin with.
func SocketPrefix() string { return fmt.Sprintf("@gorun/%d/", os.Geteuid()) }
