package mpi

// Ranks are told that their PMIx server is on a port of the agent's. The agent
// starts gorun-plugin-pmix for the first client, and passes each connection on to it.

import (
	"bufio"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/internal/plugin/pmixproc"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// pmixServer is a node's gorun-plugin-pmix, which may never start.
type pmixServer struct {
	node     *service.Node
	worlds   *worlds
	ports    *ports
	programs *programs
	config   Config
	job      pmixproc.Job
	// address is the agent's port, if ranks are offered one.
	address string

	once sync.Once
	err  error
	// mu is held while the process starts, so that it misses no world.
	mu      sync.Mutex
	process *pmixproc.Process
}

// offer opens the port that leads ranks to the server.
func (s *pmixServer) offer() (err error) {
	node := s.node
	s.job = pmixproc.Job{
		Secret: s.secretNamespace(), Socket: node.Socket(), Universe: node.Job.UniverseSize(),
		Node: node.Number, Host: pmixHostNames(node.Job.Hosts)[node.Number],
	}
	s.address, err = s.ports.listen(s.relay)
	return err
}

// add makes a world known to the node, and to the server if that runs.
func (s *pmixServer) add(w *world) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.worlds.add(w)
	if s.process == nil {
		return nil
	}
	return s.process.Add(s.node.Context, w.describe())
}

// secretNamespace cannot be guessed. The library has a port of its own, on
// which it believes the user ID that a client claims, if that knows the namespace.
func (s *pmixServer) secretNamespace() string {
	key := s.config.Secret
	if len(key) == 0 { // no other node has to agree
		key = []byte(rand.Text())
	}
	digest := hmac.New(sha256.New, key)
	_, _ = io.WriteString(digest, "PMIx "+spaceName(s.node.Job, 0)) // never fails
	return fmt.Sprintf("gorun-%x", digest.Sum(nil)[:16])
}

// relay connects a client to the server. If that fails, it ends the job and
// leaves the client waiting: Open MPI 5 takes a refusal as leave to run alone.
func (s *pmixServer) relay(client *net.TCPConn) {
	// Where the kernel does not name the user, the secret namespace keeps others out.
	if errors.Is(s.ports.admit(client), errOtherUser) {
		return
	}
	requests := bufio.NewReader(client)
	if _, err := requests.Peek(1); err != nil {
		return // a port scan
	}
	var server net.Conn
	err := s.need()
	if errors.Is(s.ports.admit(client), errHungUp) && err == nil {
		return // it timed out during the start, and is dialling again
	}
	if err == nil {
		server, err = net.Dial("tcp", s.process.Address)
	}
	if err != nil {
		s.fail("cannot start: " + err.Error())
		<-s.node.Context.Done()
		return
	}
	// The wrappers rule out splice, which would hold four more descriptors.
	s.node.Tasks.Go(func() {
		defer client.Close()
		_, _ = io.Copy(struct{ io.Writer }{client}, struct{ io.Reader }{server})
	})
	defer server.Close()
	_, _ = io.Copy(struct{ io.Writer }{server}, struct{ io.Reader }{requests})
}

func (s *pmixServer) fail(predicate string) {
	if s.node.Context.Err() == nil {
		s.node.Fail(agentapi.NoRank, job.ExitInternal, "the PMIx server on host %s %s", s.node.Host(), predicate)
	}
}

// need starts the server at the first call.
func (s *pmixServer) need() error {
	s.once.Do(func() { s.err = s.start() })
	return s.err
}

func (s *pmixServer) find() (string, error) {
	path, err := loader.Find("pmix", job.Strings(s.config.Environ).Getenv)
	if err != nil {
		return "", fmt.Errorf("%w (make builds it where OpenPMIx's headers are, on Debian in libpmix-dev)", err)
	}
	return path, nil
}

func (s *pmixServer) start() error {
	path, err := s.find()
	if err != nil {
		return err
	}
	if err = os.MkdirAll(os.TempDir(), 0o700); err == nil {
		s.job.Dir, err = os.MkdirTemp("", "gorun-pmix-")
	}
	if err != nil {
		return fmt.Errorf("it needs a folder in TMPDIR: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.worlds.all() {
		s.job.Worlds = append(s.job.Worlds, w.describe())
	}
	// The ranks' library may be too old, and the system, which "" stands for, may have none.
	for _, folder := range slices.Compact([]string{s.programs.clientLibraries(), "", installedLibraries(s.environ())}) {
		environ := withLibraries(s.environ(), folder)
		if s.process, err = pmixproc.Start(s.node.Context, s.config.Reaper, path, environ, s.job); err == nil {
			break
		}
	}
	if err != nil {
		return err
	}
	s.node.Tasks.Go(func() {
		select {
		case <-s.process.Done():
			s.fail(s.process.Wait().Error())
		case <-s.node.Context.Done():
		}
	})
	return nil
}

// stop waits for a start in progress, and prevents a later one.
func (s *pmixServer) stop() {
	s.once.Do(func() { s.err = errClosed })
	// The job's result stands however the server ends.
	if s.process != nil {
		s.process.Stop()
	}
	_ = os.RemoveAll(s.job.Dir) // does nothing without a name
}
