// Package etcdproc talks to etcd through the program gorun-etcd, which holds etcd's client so that gorun need not.
//
// The program reads a [Config] and then requests from its stdin, and answers each on its stdout. All are JSON.
package etcdproc

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
)

// Program is installed beside the plugins.
const Program = "gorun-etcd"

// Config says how to reach etcd. It holds a password, so it never travels as an argument or a variable.
type Config struct {
	// Endpoints are URLs. Dir is the folder to which the files' paths are relative.
	Endpoints         []string
	Dir               string
	CACert, Cert, Key string
	User, Password    string
	// Timeout bounds each request.
	Timeout time.Duration
}

// Op is the kind of a request.
type Op string

// The kinds of request.
const (
	// Grant makes a lease of TTL seconds.
	Grant Op = "grant"
	// Renew, Inspect and Revoke act on Lease.
	Renew   Op = "renew"
	Inspect Op = "inspect"
	Revoke  Op = "revoke"
	// Transact applies Put and Delete, if there is no Guard or that key is held by Lease. A missing key is held by 0.
	// In the same step, it then reads the keys that begin with Get.
	Transact Op = "transact"
)

// Request asks etcd one thing.
type Request struct {
	Op         Op
	Lease, TTL int64
	Guard      string
	Put        []Entry
	Delete     []string
	Get        string
}

// Entry is a key with its value, and the lease with which it ends, or 0.
type Entry struct {
	Key   string
	Value []byte
	Lease int64
}

// Reply answers a request.
type Reply struct {
	Lease int64
	// OK says that the lease exists, or that the transaction's guard held.
	OK bool
	// Age is the time since an inspected lease was renewed, rounded up to a second.
	Age     time.Duration
	Entries []Entry
	Error   *Error `json:",omitempty"`
}

// Error is a request that has failed. It may still have taken effect.
type Error struct {
	Message string
	// Refused says that the settings are at fault, so that waiting will not help.
	Refused bool
}

func (e *Error) Error() string { return e.Message }

// Client starts the program when it is first needed, and again if it has died. It makes one request at a time.
type Client struct {
	Path string
	Env  []string
	Config

	calling sync.Mutex
	// mu guards the rest, so that Close can end a call.
	mu      sync.Mutex
	child   *process.Process
	stream  *os.File
	replies *json.Decoder
	closed  bool
}

// Do returns within about twice the Config's Timeout.
func (c *Client) Do(request Request) (Reply, error) {
	c.calling.Lock()
	defer c.calling.Unlock()
	stream, replies, err := c.start()
	if err == nil {
		_ = stream.SetDeadline(time.Now().Add(2 * c.Timeout)) // fails only if closed, as the write then does
		err = json.NewEncoder(stream).Encode(request)
	}
	var reply Reply
	if err == nil {
		err = replies.Decode(&reply)
	}
	if err != nil {
		c.stop(false)
		return Reply{}, fmt.Errorf("%s: %w", c.Path, err)
	} else if reply.Error != nil {
		return Reply{}, reply.Error
	}
	return reply, nil
}

func (c *Client) start() (*os.File, *json.Decoder, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, nil, os.ErrClosed
	} else if c.child != nil {
		return c.stream, c.replies, nil
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), Program), os.NewFile(uintptr(pair[1]), Program)
	defer theirs.Close()
	c.child, err = process.Start(process.Command{
		Path: c.Path, Args: []string{Program}, Env: c.Env, Dir: c.Dir, Files: []*os.File{theirs, theirs},
	})
	if err != nil {
		return nil, nil, errors.Join(&Error{Message: err.Error(), Refused: true}, ours.Close())
	}
	c.stream, c.replies = ours, json.NewDecoder(ours)
	return c.stream, c.replies, json.NewEncoder(ours).Encode(c.Config)
}

func (c *Client) stop(forGood bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = c.closed || forGood
	if c.child != nil {
		_ = c.stream.Close() // it holds nothing that matters
		c.child.Signal(syscall.SIGKILL)
		c.child.Wait()
		c.child = nil
	}
}

// Close ends the program, and fails all requests.
func (c *Client) Close() { c.stop(true) }
