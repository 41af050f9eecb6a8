package mpi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"sync"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/mpi/pmi"
)

// pmiServer holds the key-value space that a node's PMI clients share.
type pmiServer struct {
	node     *service.Node
	ports    *ports
	programs *programs
	// address is its port, if ranks inherit no socket.
	address string

	mu     sync.Mutex
	values map[string]string // nil until an MPI program needs them
	// barriers counts each rank's barriers, and merged those whose puts are in values.
	barriers map[int]int
	merged   int
}

func namespace(job *service.Job) string { return fmt.Sprintf("gorun-%s-%d", job.ID, job.Attempt) }

// space returns the values. It needs the lock.
func (s *pmiServer) space() map[string]string {
	if s.values == nil {
		s.values = map[string]string{}
		if mapping := pmi.ProcessMapping(s.node.Job.Nodes); mapping != "" {
			s.values["PMI_process_mapping"] = mapping
		}
	}
	return s.values
}

func (s *pmiServer) Get(key string) (string, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	value, found := s.space()[key]
	return value, found
}

// merge adds all ranks' puts of a barrier, unless another rank's answer has brought them.
func (s *pmiServer) merge(barrier int, puts []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	values := s.space()
	if s.merged < barrier {
		s.merged = barrier
		for parts := json.NewDecoder(bytes.NewReader(puts)); parts.Decode(&values) == nil; {
		}
	}
}

func (s *pmiServer) Unsupported(command string) {
	s.node.Warn("the MPI program asks for %s, which gorun does not provide", command)
}

// removeMPICHSegments removes the files that MPICH 5 leaves when it does not
// reach MPI_Finalize. It names them by a hash of the key-value space.
func (s *pmiServer) removeMPICHSegments() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.values == nil {
		return
	}
	world := fnv.New32a()
	_, _ = world.Write([]byte(namespace(s.node.Job))) // never fails
	for _, kind := range []string{"shm", "vci"} {
		_ = os.Remove(fmt.Sprintf("/dev/shm/mpich_%s_%x_%d", kind, world.Sum32(), s.node.Number)) // usually absent
	}
}

// pmiClient is the pmi.Host of one connection.
type pmiClient struct {
	*pmiServer
	rank *service.Rank
	conn io.ReadWriter
	// atEnd, if not nil, is called when the connection ends.
	atEnd func()
}

// serve answers the client until its connection ends, and then calls handled.
func (c *pmiClient) serve(handled func()) {
	defer handled()
	job, rank := c.node.Job, c.rank.Number
	err := pmi.Serve(c.conn, pmi.Rank{Space: namespace(job), Size: job.Size(), App: job.App(rank)}, c)
	if c.atEnd != nil {
		c.atEnd()
	}
	if err != nil {
		c.node.Fail(rank, 1, "%s %v (if it is no MPI program and writes to descriptor %d, use --mpi none)",
			c.rank.Name(), err, pmiDescriptor)
	}
}

// Init also starts to watch for the program's end.
func (c *pmiClient) Init() {
	c.programs.report(c.rank, agentapi.MPIInit)
	ended := c.programs.endOf(c.rank)
	if inherited, ok := c.conn.(*inheritedSocket); !ok {
		c.atEnd = ended
	} else if inherited.sender != int(c.rank.PID.Load()) {
		c.programs.whenGone(inherited.sender, ended)
	}
}

func (c *pmiClient) Finalize()      { c.programs.report(c.rank, agentapi.MPIFinalize) }
func (c *pmiClient) Abort(code int) { c.programs.abort(c.rank, code, func() {}) } // PMI has no reply to it

// await reports whether answered is closed before the rank or the node ends.
func (c *pmiClient) await(answered chan struct{}) bool {
	select {
	case <-answered:
		return true
	case <-c.rank.Ended:
	case <-c.node.Context.Done():
	}
	return false
}

func (c *pmiClient) Barrier(puts map[string]string) bool {
	var data []byte
	if len(puts) > 0 {
		data, _ = json.Marshal(puts) // a map of strings always encodes
	}
	c.mu.Lock()
	c.barriers[c.rank.Number]++
	number := c.barriers[c.rank.Number]
	c.mu.Unlock()
	part := service.Part{Rank: c.rank.Number, Operation: "an MPI barrier (PMI)"}
	part.Key = fmt.Sprint("barrier ", number)
	answered := make(chan struct{})
	exchange(c.node, part, data, func(everybody []byte) {
		c.merge(number, everybody)
		close(answered)
	})
	return c.await(answered)
}

// useName keeps published names in the job's store, under keys that no command line can hold.
func (c *pmiClient) useName(action, name, port string) (string, error) {
	var answer service.Answer
	answered := make(chan struct{})
	request := agentapi.KV{Rank: c.rank.Number, Action: action, Key: []byte("\x00" + name)}
	c.node.Ask(service.TypeKV.Frame(request), []byte(port), func(a service.Answer) {
		answer = a
		close(answered)
	})
	if !c.await(answered) {
		return "", agentapi.ErrDisconnected
	}
	if answer.Error != nil {
		return "", answer.Error
	}
	return string(answer.Payload), nil
}

func (c *pmiClient) Publish(name, port string) error {
	_, err := c.useName(agentapi.KVPut, name, port)
	return err
}

func (c *pmiClient) Lookup(name string) string {
	port, _ := c.useName(agentapi.KVGet, name, "") // an unknown name is an empty port
	return port
}
