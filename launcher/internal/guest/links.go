package guest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/netif"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/rendezvous"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tlslink"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/launcher/internal/service/jobserver"
	"github.com/gorun-hpc/gorun/launcher/internal/service/nodeserver"
)

const (
	// varInterface stands in for --interface.
	varInterface = "GORUN_INTERFACE"
	dialTimeout  = time.Minute
)

// Each other node sends node 0 its arrival and gets its seat. After that the link carries the services' frames.
const (
	typeArrival wire.Message[arrival] = "arrival"
	typeSeat    wire.Message[seat]    = "seat"
)

type arrival struct {
	Node    int
	Network netif.Node
	link    *wire.Conn
}

// seat is what the node's ranks need to reach those of other nodes.
type seat struct {
	Address string
	Secret  []byte
}

// links joins a node's services to the job's. In a job of one node it opens no port.
type links struct {
	job     service.Job
	node    int
	network netif.Node
	key     *tlslink.Key
	// sameSecret is the remedy for a wrong key.
	sameSecret string
	// The rest is for node 0.
	listener *tlslink.Listener
	arrivals chan arrival
	others   sync.WaitGroup
}

func newLinks(job service.Job, node int) (*links, error) {
	l := &links{job: job, node: node, arrivals: make(chan arrival, len(job.Hosts))}
	if len(job.Hosts) == 1 {
		return l, nil
	}
	secret, remedy, err := rendezvous.UserSecret()
	if err != nil {
		return nil, err
	}
	l.sameSecret = remedy
	if l.network, err = netif.Describe(os.Getenv(varInterface)); err != nil {
		return nil, fmt.Errorf("%s: %w", varInterface, err)
	}
	if l.key, err = tlslink.NewKey(secret, job.ID); err != nil || node > 0 {
		return l, err
	}
	l.listener, err = l.key.Listen(net.JoinHostPort(l.network.Pinned, "0"), l.receive)
	return l, err
}

// addresses returns where node 0 listens.
func (l *links) addresses() []string {
	if l.listener == nil {
		return nil
	}
	return l.network.Endpoints(l.listener.Port())
}

func (l *links) receive(conn net.Conn) {
	a := arrival{link: wire.NewConn(conn)}
	f, err := a.link.Receive()
	if err != nil || f.Decode(&a) != nil || a.Node < 1 || a.Node >= len(l.job.Hosts) {
		_ = conn.Close() // nothing was written
		return
	}
	l.arrivals <- a
}

// open returns the node's server, once all nodes have met.
func (l *links) open(ctx context.Context, first []string) (*nodeserver.Server, error) {
	if l.node == 0 {
		return l.lead(ctx)
	}
	dialCtx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := l.key.DialAny(dialCtx, first)
	if errors.Is(err, tlslink.ErrWrongSecret) {
		return nil, fmt.Errorf("join %s: %w: %s", l.job.Hosts[0], err, l.sameSecret)
	} else if err != nil {
		return nil, fmt.Errorf("join %s: %w: let the nodes reach each other's TCP ports", l.job.Hosts[0], err)
	}
	link := wire.NewConn(conn)
	defer context.AfterFunc(ctx, func() { _ = link.Close() })() // which ends the wait for a seat
	l.network.NoteEnds(conn)
	sendErr := link.Send(typeArrival.Frame(arrival{Node: l.node, Network: l.network}))
	var mine seat
	f, err := link.Receive()
	if err := errors.Join(sendErr, err, f.Decode(&mine)); err != nil {
		return nil, fmt.Errorf("%s has given up before all nodes had joined: %w", l.job.Hosts[0], err)
	}
	server, err := l.newServer(mine, func(f wire.Frame) { _ = link.Send(f) }) // its reader notices a broken link
	if err != nil {
		return nil, err
	}
	go func() {
		relay(link, server.Deliver)
		server.Close() // which fails the ranks' collectives
	}()
	return server, nil
}

func (l *links) newServer(s seat, send func(wire.Frame)) (*nodeserver.Server, error) {
	return nodeserver.New(nodeserver.Config{Job: l.job, Node: l.node, Address: s.Address, Secret: s.Secret, Send: send})
}

// lead waits for the other nodes, and starts the job's server beside node 0's.
func (l *links) lead(ctx context.Context) (*nodeserver.Server, error) {
	count := len(l.job.Hosts)
	peers, networks := map[int]*wire.Conn{}, make([]netif.Node, count)
	for networks[0] = l.network; len(peers) < count-1; {
		select {
		case a := <-l.arrivals:
			peers[a.Node], networks[a.Node] = a.link, a.Network
			networks[0].Local = a.Network.Remote
		case <-ctx.Done():
			return nil, errors.New("a rank has given up before all nodes had joined")
		}
	}
	seats := make([]seat, count)
	if count > 1 {
		_ = l.listener.Close() // it has served its purpose
		secret := []byte(rand.Text())
		for node, address := range netif.Choose(networks) {
			seats[node] = seat{address, secret}
		}
	}
	var jobs *jobserver.Server
	var server *nodeserver.Server
	exist := make(chan struct{})
	defer close(exist)
	server, err := l.newServer(seats[0], func(f wire.Frame) {
		<-exist
		jobs.Deliver(0, f)
	})
	if err != nil {
		return nil, err
	}
	for node, link := range peers {
		_ = link.Send(typeSeat.Frame(seats[node])) // its reader notices a broken link
	}
	jobs = jobserver.New(jobserver.Config{
		Job: l.job, Warn: warn,
		Fail: func(failure service.Failure) {
			warn(failure.Message)
			os.Exit(failure.Code) // which fails every rank's collectives
		},
		Send: func(node int, f wire.Frame) {
			if node == 0 {
				server.Deliver(f)
			} else {
				_ = peers[node].Send(f) // likewise
			}
		},
	})
	for node, link := range peers {
		l.others.Go(func() {
			relay(link, func(f wire.Frame) { jobs.Deliver(node, f) })
			jobs.NodeLost(node, "its node's connection has ended")
		})
	}
	return server, nil
}

// relay passes on a link's frames until it ends.
func relay(link *wire.Conn, deliver func(wire.Frame)) {
	defer link.Close()
	for {
		f, err := link.Receive()
		if err != nil {
			return
		}
		deliver(f)
	}
}

// awaitOthers keeps the job's server running until the other nodes are done.
func (l *links) awaitOthers() { l.others.Wait() }
