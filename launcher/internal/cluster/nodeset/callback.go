package nodeset

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/netif"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/resume"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tlslink"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Callback tells a node that something else has started how to call the coordinator.
type Callback struct {
	Secret    string
	Addresses []string
}

// Call is a connection from a node that has proved the secret, and greeted.
type Call struct {
	*Conn
	Greeting Greeting
	server   *resume.Server
}

// ListenForCalls gives each call to answer, until ctx ends. interfaces is the value of --interface.
// server takes the calls of nodes that reconnect, and must stay open for as long as they run.
func ListenForCalls(
	ctx context.Context, interfaces string, answer func(Call),
) (c Callback, server *resume.Server, err error) {
	c.Secret = rand.Text()
	key, err := tlslink.NewKey(c.Secret)
	if err != nil {
		return c, nil, err
	}
	// A login node may lack the compute nodes' interface, and then offers all that it has.
	network, _ := netif.Describe(interfaces)
	if server, err = resume.Listen(key, network.Pinned); err != nil {
		return c, nil, err
	}
	listener, err := key.Listen(net.JoinHostPort(network.Pinned, "0"), func(conn net.Conn) {
		if call := (Call{Conn: NewConn(conn), server: server}); call.Receive(&call.Greeting) == nil {
			answer(call)
		} else {
			conn.Close()
		}
	})
	if err != nil {
		server.Close()
		return c, server, fmt.Errorf("listen for the agents: %w", err)
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	c.Addresses = network.Endpoints(listener.Port())
	return c, server, nil
}

// Admit answers a node's [Callback.Join], and returns the stream to it.
func (c Call) Admit() *resume.Stream {
	stream, offer := c.server.Accept(c.Conn, c.Greeting.Resume)
	_ = c.Send(offer) // the stream finds a broken connection by itself
	return stream
}

// Dial connects to the coordinator, which then awaits a greeting.
func (c Callback) Dial(ctx context.Context) (net.Conn, *tlslink.Key, error) {
	key, err := tlslink.NewKey(c.Secret)
	if err != nil {
		return nil, nil, err
	}
	conn, err := key.DialAny(ctx, c.Addresses)
	return conn, key, err
}

// Join greets the coordinator, and returns the node's stream.
func (c Callback) Join(ctx context.Context, g Greeting) (io.ReadWriteCloser, error) {
	conn, key, err := c.Dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("host %s cannot reach the coordinator "+
			"(open the firewall, or choose a network with --interface): %w", g.Name, err)
	}
	g.Network.NoteEnds(conn)
	beacon, err := resume.NewBeacon(conn)
	if err != nil {
		return nil, err
	}
	g.Resume = beacon.Address()
	coordinator := NewConn(conn)
	var offer resume.Offer
	if coordinator.Send(g) != nil || coordinator.Receive(&offer) != nil {
		return nil, job.Exit(job.ExitInternal) // the job did not form, and the coordinator says why
	}
	return beacon.Join(coordinator, key, offer), nil
}
