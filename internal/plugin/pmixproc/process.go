package pmixproc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
)

const (
	controlFD = 3
	// keptOutput is how many bytes of what the server prints become part of its error.
	keptOutput   = 1500
	startTimeout = 30 * time.Second
	stopTimeout  = 4 * time.Second
)

// Server is what the agent can ask for. Its methods other than Start may be called concurrently.
type Server interface {
	// Start returns the host and port on which the library listens.
	Start(Job) (address string, err error)
	// Add makes another world known.
	Add(World) error
	// Fetch returns what a rank of this node has told the library, once it has.
	Fetch(Member) ([]byte, error)
}

// Serve is the server's main function. It returns when the agent asks the server to end.
func Serve(server Server) {
	log.SetFlags(0)
	control, err := net.FileConn(os.NewFile(controlFD, "control"))
	if err != nil {
		log.Fatal("this is the PMIx server, which gorun starts by itself, and not a backend plugin")
	}
	var job Job
	requests, replies := json.NewDecoder(control), json.NewEncoder(control)
	if err := requests.Decode(&job); err != nil {
		log.Fatal("read the job: ", err)
	}
	address, err := server.Start(job)
	if err != nil {
		log.Fatal(err)
	}
	if replies.Encode(address) == nil {
		serveRequests(requests, replies, server)
	}
}

// Process is a running server.
type Process struct {
	// Address is where the library listens.
	Address string

	child           *process.Process
	control, output *os.File
	printed         chan string
	lastID          atomic.Int64
	calls           sync.Map // from a request's ID to the channel for its reply
}

// Start starts the server at path, and returns when it listens. The caller must call Stop.
func Start(ctx context.Context, reaper *process.Reaper, path string, environ []string, job Job) (*Process, error) {
	p, err := spawn(reaper, path, environ)
	if err != nil {
		return nil, fmt.Errorf("plugin %s cannot be started: %w", path, err)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("gave no answer within %v", startTimeout))
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = p.control.SetDeadline(time.Now()) })()
	replies := json.NewDecoder(p.control)
	if json.NewEncoder(p.control).Encode(job) == nil && replies.Decode(&p.Address) == nil {
		go p.receive(replies)
		return p, nil
	}
	if err = context.Cause(ctx); err != nil {
		p.child.SignalGroup(syscall.SIGKILL)
	}
	p.Stop()
	return nil, fmt.Errorf("plugin %s %w", path, errors.Join(err, p.Wait()))
}

func spawn(reaper *process.Reaper, path string, environ []string) (*Process, error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	control, theirs := os.NewFile(uintptr(pair[0]), "control"), os.NewFile(uintptr(pair[1]), "control")
	defer theirs.Close()
	output, stdout, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, control.Close())
	}
	defer stdout.Close()
	files := []*os.File{1: stdout, 2: stdout, controlFD: theirs}
	child, err := process.Start(process.Command{
		Path: path, Args: []string{path}, Env: environ, Files: files, Reaper: reaper,
	})
	if err != nil {
		return nil, errors.Join(err, control.Close(), output.Close())
	}
	p := &Process{child: child, control: control, output: output, printed: make(chan string, 1)}
	go func() {
		defer output.Close()
		first, _ := io.ReadAll(io.LimitReader(output, keptOutput)) // what came before an error is still of use
		p.printed <- strings.ToValidUTF8(strings.TrimSpace(string(first)), "?")
		_, _ = io.Copy(io.Discard, output)
	}()
	return p, nil
}

// Done is closed when the server has ended.
func (p *Process) Done() <-chan struct{} { return p.child.Done() }

// Wait, which is called once, says how the server ended, as in "was killed by SIGKILL", and what it printed.
func (p *Process) Wait() error {
	how := p.child.Wait().String()
	_ = p.output.SetReadDeadline(time.Now().Add(time.Second)) // a descendant may hold the pipe
	if text := <-p.printed; text != "" {
		how += "; it printed: " + strings.ReplaceAll(text, "\n", "; ")
	}
	return errors.New(how)
}

// Stop ends the server, by force if it must.
func (p *Process) Stop() {
	_ = p.control.Close() // the close itself is the message
	select {
	case <-p.Done():
	case <-time.After(stopTimeout):
		p.child.SignalGroup(syscall.SIGKILL)
	}
}
