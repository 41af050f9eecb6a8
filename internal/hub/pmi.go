package hub

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/control"
	"github.com/gorun-hpc/gorun/internal/pmi"
)

// pmiDescriptor is clear of those that shell scripts redirect.
const pmiDescriptor = 29

// pmiRank is the pmi.Host of one rank.
type pmiRank struct {
	node     *Node
	rank     int
	input    *input
	barriers int
}

func (n *Node) namespace() string { return fmt.Sprintf("gorun-%s-%d", n.job.ID, n.job.Attempt) }

// openPMI starts to serve a socket, and returns its other end and the variables that name it.
func (n *Node) openPMI(rank int) ([]string, []*os.File, error) {
	conn, theirs, err := socketPair()
	if err != nil {
		return nil, nil, fmt.Errorf("open rank %d's PMI socket (see ulimit -n): %w", rank, err)
	}
	host := &pmiRank{node: n, rank: rank, input: &input{conn, make(chan struct{})}}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return nil, nil, errors.Join(errClosed, conn.Close(), theirs.Close())
	}
	n.ranks[rank].inputs[host.input] = true
	n.tasks.Go(host.serve)

	files := make([]*os.File, pmiDescriptor-2)
	files[len(files)-1] = theirs
	return []string{"PMI_FD=" + strconv.Itoa(pmiDescriptor), "PMI_RANK=" + strconv.Itoa(rank), "PMI_SIZE=" + strconv.Itoa(n.job.size())}, files, nil
}

// pmiSocket is the agent's end. A net.UnixConn would cost each rank six more system calls.
type pmiSocket struct{ *os.File }

func socketPair() (ours pmiSocket, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return pmiSocket{}, nil, err
	}
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETFL, unix.O_NONBLOCK) // cannot fail on a new socket
	return pmiSocket{os.NewFile(uintptr(fds[0]), "pmi")}, os.NewFile(uintptr(fds[1]), "pmi"), nil
}

func (s pmiSocket) CloseRead() error {
	raw, err := s.SyscallConn()
	if err != nil {
		return err
	}
	if closed := raw.Control(func(fd uintptr) { err = unix.Shutdown(int(fd), unix.SHUT_RD) }); closed != nil {
		return closed
	}
	return err
}

func (p *pmiRank) serve() {
	n := p.node
	defer close(p.input.read)
	defer p.input.conn.Close()
	if err := pmi.Serve(p.input.conn, pmi.Rank{Space: n.namespace(), Size: n.job.size(), App: n.job.app(p.rank)}, p); err != nil {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.tell(linkFail, Failure{Rank: p.rank, Code: 1, Message: fmt.Sprintf(
			"%s %v (if it is no MPI program and writes to descriptor %d, use --mpi none)", n.nameRank(p.rank), err, pmiDescriptor)})
	}
}

func (p *pmiRank) report(kind string, code int) {
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	_ = p.node.mpiEvent(control.MPIEvent{Rank: p.rank, Kind: kind, Code: code}) // the rank is this node's
}

func (p *pmiRank) Init()          { p.report(control.MPIInit, 0) }
func (p *pmiRank) Finalize()      { p.report(control.MPIFinalize, 0) }
func (p *pmiRank) Abort(code int) { p.report(control.MPIAbort, code) }

func (p *pmiRank) Unsupported(command string) {
	p.node.tell(linkWarn, control.Warning{Text: "the MPI program asks for " + command + ", which gorun does not provide"})
}

// wait makes a request with the lock held, and reports whether it called done before the rank ended.
func (p *pmiRank) wait(request func(done func())) bool {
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

func (p *pmiRank) Barrier(puts map[string]string) bool {
	var data []byte
	if len(puts) > 0 {
		data, _ = json.Marshal(puts) // a map of strings always encodes
	}
	p.barriers++
	number, state := p.barriers, &p.node.mpi
	part := exchangePart{Exchange: control.Exchange{Key: fmt.Sprint("barrier ", number)}, Rank: p.rank, Operation: "an MPI barrier (PMI)"}
	return p.wait(func(done func()) {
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

func (p *pmiRank) Get(key string) (string, bool) {
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	value, found := p.node.pmiValues()[key]
	return value, found
}

// useName keeps published names in the job's store, under keys that no command line can hold.
func (p *pmiRank) useName(action, service, port string) (string, error) {
	var value []byte
	var failure *control.Error
	request := control.KV{Rank: p.rank, Action: action, Key: []byte("\x00" + service)}
	if !p.wait(func(done func()) {
		p.node.ask(linkKV, request, []byte(port), func(a answer, payload []byte) { value, failure = payload, a.Error; done() })
	}) {
		return "", control.ErrDisconnected
	}
	if failure != nil {
		return "", failure
	}
	return string(value), nil
}

func (p *pmiRank) Publish(service, port string) error {
	_, err := p.useName(control.KVPut, service, port)
	return err
}

func (p *pmiRank) Lookup(service string) string {
	port, _ := p.useName(control.KVGet, service, "") // an unknown name is an empty port
	return port
}
