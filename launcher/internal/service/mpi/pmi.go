package mpi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"io"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/mpi/pmi"
)

// pmiServer serves a node's PMI clients.
type pmiServer struct {
	node     *service.Node
	worlds   *worlds
	ports    *ports
	programs *programs
	// address is its port, if ranks inherit no socket.
	address string
}

// pmiSpace is the key-value space that the clients of one world share.
type pmiSpace struct {
	name  string
	world *service.MPIWorld

	mu     sync.Mutex
	values map[string]string // nil until an MPI program needs them
	// barriers counts each rank's barriers, and merged those whose puts are in values.
	barriers map[int]int
	merged   int
}

func spaceName(job *service.Job, world int) string {
	return fmt.Sprintf("gorun-%s-%d-%d", job.ID, job.Attempt, world)
}

// space returns the values. It needs the lock.
func (s *pmiSpace) space() map[string]string {
	if s.values == nil {
		s.values = map[string]string{}
		maps.Copy(s.values, s.world.Values)
		used, nodes := s.usedNodes(), slices.Clone(s.world.Nodes)
		for rank, node := range nodes {
			nodes[rank], _ = slices.BinarySearch(used, node)
		}
		if mapping := pmi.ProcessMapping(nodes); mapping != "" {
			s.values["PMI_process_mapping"] = mapping
		}
	}
	return s.values
}

// usedNodes returns the nodes that have ranks of the world. MPICH knows each by its place among them.
func (s *pmiSpace) usedNodes() []int {
	return slices.Compact(slices.Sorted(slices.Values(s.world.Nodes)))
}

func (s *pmiSpace) Get(key string) (string, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	value, found := s.space()[key]
	return value, found
}

// merge adds all ranks' puts of a barrier, unless another rank's answer has brought them.
func (s *pmiSpace) merge(barrier int, puts []byte) {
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

// removeSegments removes the files that MPICH 5 leaves when it does not
// reach MPI_Finalize. It names them by a hash of the key-value space.
func (s *pmiSpace) removeSegments(node int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.values == nil {
		return
	}
	world := fnv.New32a()
	_, _ = world.Write([]byte(s.name)) // never fails
	place := slices.Index(s.usedNodes(), node)
	for _, kind := range []string{"shm", "vci"} {
		_ = os.Remove(fmt.Sprintf("/dev/shm/mpich_%s_%x_%d", kind, world.Sum32(), place)) // usually absent
	}
}

// pmiClient is the pmi.Host of one connection.
type pmiClient struct {
	*pmiServer
	*pmiSpace
	rank *service.Rank
	conn io.ReadWriter
	// atEnd, if not nil, is called when the connection ends.
	atEnd func()
}

func (s *pmiServer) newClient(rank int, conn io.ReadWriter) *pmiClient {
	return &pmiClient{pmiServer: s, pmiSpace: s.worlds.of(rank).space, rank: s.node.Rank(rank), conn: conn}
}

// serve answers the client until its connection ends, and then calls handled.
func (c *pmiClient) serve(handled func()) {
	defer handled()
	rank := c.rank.Number
	err := pmi.Serve(c.conn, pmi.Rank{Space: c.name, Universe: c.node.Job.UniverseSize(), App: c.world.App(rank)}, c)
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

// ask decodes the job server's answer into result, and reports whether there is one.
func (c *pmiClient) ask(question wire.Frame, result any) bool {
	var answer service.Answer
	answered := make(chan struct{})
	c.node.Ask(question, nil, func(a service.Answer) {
		answer = a
		close(answered)
	})
	return c.await(answered) && answer.Error == nil && json.Unmarshal(answer.Body, result) == nil
}

func (c *pmiClient) UseName(action, name, port string) (found string, done bool) {
	request := agentapi.Name{Action: action, Key: []byte(name)}
	request.Entry = agentapi.Entry{Publisher: c.rank.Number, Value: []byte(port)}
	var named agentapi.Named
	done = c.ask(service.TypeName.Frame(request), &named) && named.Done
	return string(named.Value), done
}

func (c *pmiClient) Spawn(spawn agentapi.Spawn) bool {
	spawn.Parent, spawn.Awaited = c.rank.Number, true
	return c.ask(service.TypeSpawn.Frame(spawn), new(int))
}
