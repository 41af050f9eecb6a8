package service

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
	"runtime"
	"sync"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/internal/plugin/pmixproc"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// pmixServer is a node's gorun-plugin-pmix, which may never start.
type pmixServer struct {
	job pmixproc.Job

	once    sync.Once
	err     error
	process *pmixproc.Process
}

// offerPMIx returns the variables that lead ranks to the server, PMIX_RANK aside.
func (n *Node) offerPMIx() ([]string, error) {
	description := &n.mpi.pmix.job
	description.Namespace, description.Socket, description.Node = n.secretNamespace(), n.Socket(), n.config.Node
	description.Hosts, description.Nodes = pmixHostNames(n.job.Hosts), n.job.Nodes
	description.Oversubscribed = len(n.local) > runtime.NumCPU()
	for rank := range n.job.Nodes {
		description.Apps = append(description.Apps, n.job.app(rank))
	}
	address, err := n.listenOnLoopback(n.relayPMIx)
	if err != nil {
		return nil, err
	}
	return n.pmixClientSettings(description, address), nil
}

// secretNamespace cannot be guessed. The library has a port of its own, on
// which it believes the user ID that a client claims, if that knows the namespace.
func (n *Node) secretNamespace() string {
	key := n.config.Secret
	if len(key) == 0 { // no other node has to agree
		key = []byte(rand.Text())
	}
	digest := hmac.New(sha256.New, key)
	_, _ = io.WriteString(digest, "PMIx "+n.namespace()) // never fails
	return fmt.Sprintf("gorun-%x", digest.Sum(nil)[:16])
}

// relayPMIx connects a client to the server. If that fails, it ends the job and
// leaves the client waiting: Open MPI 5 takes a refusal as leave to run alone.
func (n *Node) relayPMIx(client *net.TCPConn) {
	// Where the kernel does not name the user, the secret namespace keeps strangers out.
	if errors.Is(n.admit(client), errStranger) {
		return
	}
	requests := bufio.NewReader(client)
	if _, err := requests.Peek(1); err != nil {
		return // a port scan
	}
	var server net.Conn
	err := n.needPMIx()
	if errors.Is(n.admit(client), errHungUp) && err == nil {
		return // it lost patience during the start, and is dialling again
	}
	if err == nil {
		server, err = net.Dial("tcp", n.mpi.pmix.process.Address)
	}
	if err != nil {
		n.failPMIx("cannot start: " + err.Error())
		<-n.done
		return
	}
	// The wrappers rule out splice, which would hold four more descriptors.
	n.tasks.Go(func() {
		defer client.Close()
		_, _ = io.Copy(struct{ io.Writer }{client}, struct{ io.Reader }{server})
	})
	defer server.Close()
	_, _ = io.Copy(struct{ io.Writer }{server}, struct{ io.Reader }{requests})
}

func (n *Node) failPMIx(predicate string) {
	if n.mpi.ctx.Err() == nil {
		n.tell(linkFail, Failure{Rank: agentapi.NoRank, Code: job.ExitInternal, Message: fmt.Sprintf(
			"the PMIx server on host %s %s", n.job.Hosts[n.config.Node], predicate)})
	}
}

// needPMIx starts the server at the first call.
func (n *Node) needPMIx() error {
	s := &n.mpi.pmix
	s.once.Do(func() { s.err = n.startPMIx(s) })
	return s.err
}

func (n *Node) findPMIx() (string, error) {
	path, err := loader.Find("pmix", job.Strings(n.config.Environ).Getenv)
	if err != nil {
		return "", fmt.Errorf("%w (make builds it where OpenPMIx's headers are, on Debian in libpmix-dev)", err)
	}
	return path, nil
}

func (n *Node) startPMIx(s *pmixServer) error {
	path, err := n.findPMIx()
	if err != nil {
		return err
	}
	if err = os.MkdirAll(os.TempDir(), 0o700); err == nil {
		s.job.Dir, err = os.MkdirTemp("", "gorun-pmix-")
	}
	if err != nil {
		return fmt.Errorf("it needs a folder in TMPDIR: %w", err)
	}
	if s.process, err = pmixproc.Start(n.mpi.ctx, path, n.pmixEnviron(), s.job); err != nil {
		return err
	}
	n.tasks.Go(func() {
		select {
		case <-s.process.Done():
			n.failPMIx(s.process.Wait().Error())
		case <-n.done:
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
