package service

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"os"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/service/pmi"
)

// pmiClient is the pmi.Host of one connection.
type pmiClient struct {
	node  *Node
	rank  int
	input *input
	// atEnd, if not nil, is called when the connection ends.
	atEnd func()
}

func (n *Node) namespace() string { return fmt.Sprintf("gorun-%s-%d", n.job.ID, n.job.Attempt) }

// newPMIClient returns nil if the node has closed.
func (n *Node) newPMIClient(rank int, conn socket) *pmiClient {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return nil
	}
	client := &pmiClient{node: n, rank: rank, input: &input{conn, make(chan struct{})}}
	n.ranks[rank].inputs[client.input] = true
	return client
}

func (p *pmiClient) serve() {
	n := p.node
	defer close(p.input.read)
	defer p.input.conn.Close()
	err := pmi.Serve(p.input.conn, pmi.Rank{Space: n.namespace(), Size: n.job.size(), App: n.job.app(p.rank)}, p)
	if p.atEnd != nil {
		p.atEnd()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.ranks[p.rank].inputs, p.input)
	if err != nil {
		n.tell(linkFail, Failure{Rank: p.rank, Code: 1, Message: fmt.Sprintf(
			"%s %v (if it is no MPI program and writes to descriptor %d, use --mpi none)",
			n.nameRank(p.rank), err, pmiDescriptor)})
	}
}

func (p *pmiClient) report(kind string, code int) {
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	_ = p.node.mpiEvent(agentapi.MPIEvent{Rank: p.rank, Kind: kind, Code: code}) // the rank is this node's
}

// Init also starts to watch for the program's end.
func (p *pmiClient) Init() {
	n := p.node
	p.report(agentapi.MPIInit, 0)
	n.mu.Lock()
	ended, rankPID := n.programEnd(p.rank), n.ranks[p.rank].pid
	n.mu.Unlock()
	if inherited, ok := p.input.conn.(*pmiSocket); !ok {
		p.atEnd = ended
	} else if inherited.sender != rankPID {
		n.whenGone(inherited.sender, ended)
	}
}

func (p *pmiClient) Finalize()      { p.report(agentapi.MPIFinalize, 0) }
func (p *pmiClient) Abort(code int) { p.report(agentapi.MPIAbort, code) }

func (p *pmiClient) Unsupported(command string) {
	p.node.tell(linkWarn, agentapi.Warning{
		Text: "the MPI program asks for " + command + ", which gorun does not provide",
	})
}

// wait makes a request with the lock held, and reports whether it called done before the rank ended.
func (p *pmiClient) wait(request func(done func())) bool {
	n, answered := p.node, make(chan struct{})
	n.mu.Lock()
	ended := n.ranks[p.rank].ended
	request(func() { close(answered) })
	n.mu.Unlock()
	select {
	case <-answered:
		return true
	case <-ended:
	case <-n.done:
	}
	return false
}

func (p *pmiClient) Barrier(puts map[string]string) bool {
	var data []byte
	if len(puts) > 0 {
		data, _ = json.Marshal(puts) // a map of strings always encodes
	}
	return p.wait(func(done func()) {
		state := &p.node.mpi
		state.barriers[p.rank]++
		number := state.barriers[p.rank]
		part := exchangePart{Rank: p.rank, Operation: "an MPI barrier (PMI)"}
		part.Key = fmt.Sprint("barrier ", number)
		p.node.mpiExchange(part, data, func(_ answer, everybody []byte) {
			if values := p.node.pmiValues(); state.merged < number {
				state.merged = number
				for parts := json.NewDecoder(bytes.NewReader(everybody)); parts.Decode(&values) == nil; {
				}
			}
			done()
		})
	})
}

// pmiValues needs the lock.
func (n *Node) pmiValues() map[string]string {
	if n.mpi.values == nil {
		n.mpi.values = map[string]string{}
		if mapping := pmi.ProcessMapping(n.job.Nodes); mapping != "" {
			n.mpi.values["PMI_process_mapping"] = mapping
		}
	}
	return n.mpi.values
}

// removeMPICHSegments removes the files that MPICH 5 leaves when it does not
// reach MPI_Finalize. It names them by a hash of the key-value space. It needs the lock.
func (n *Node) removeMPICHSegments() {
	if n.mpi.values == nil {
		return
	}
	world := fnv.New32a()
	_, _ = world.Write([]byte(n.namespace())) // never fails
	for _, kind := range []string{"shm", "vci"} {
		_ = os.Remove(fmt.Sprintf("/dev/shm/mpich_%s_%x_%d", kind, world.Sum32(), n.config.Node)) // usually absent
	}
}

func (p *pmiClient) Get(key string) (string, bool) {
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	value, found := p.node.pmiValues()[key]
	return value, found
}

// useName keeps published names in the job's store, under keys that no command line can hold.
func (p *pmiClient) useName(action, service, port string) (string, error) {
	var value []byte
	var failure *agentapi.Error
	request := agentapi.KV{Rank: p.rank, Action: action, Key: []byte("\x00" + service)}
	if !p.wait(func(done func()) {
		p.node.ask(linkKV, request, []byte(port), func(a answer, payload []byte) { value, failure = payload, a.Error; done() })
	}) {
		return "", agentapi.ErrDisconnected
	}
	if failure != nil {
		return "", failure
	}
	return string(value), nil
}

func (p *pmiClient) Publish(service, port string) error {
	_, err := p.useName(agentapi.KVPut, service, port)
	return err
}

func (p *pmiClient) Lookup(service string) string {
	port, _ := p.useName(agentapi.KVGet, service, "") // an unknown name is an empty port
	return port
}
