package ssh

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/resume"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/rankenv"
)

// setup is the first line that an agent gets.
type setup struct {
	// Interfaces is the value of --interface, and User the one that the host's entry names.
	Interfaces, User string
	Limits           []limit
	// Token names the agent's stream. Rejoin is the agent's socket, in a login that only resumes that stream.
	Token, Rejoin string
	// Callback is set in a tree. The node calls with Ticket to join the job, if the login is a deputy's,
	// and with OrdersTicket if it is to be a deputy itself.
	Callback             *nodeset.Callback `json:",omitempty"`
	Ticket, OrdersTicket string
}

// OverStdio greets the coordinator that started this process through ssh. It
// takes over standard input and output, so that no child can write to the stream.
// In a login that resumes another's stream, it returns no stream, once that login is over.
func OverStdio() (io.ReadWriteCloser, error) {
	in, err := takeDescriptor(unix.Stdin)
	if err != nil {
		return nil, err
	}
	out, err := takeDescriptor(unix.Stdout)
	if err != nil {
		return nil, err
	}
	conn := nodeset.NewConn(duplex{in, out})
	fmt.Fprintln(os.Stderr, markerAgent)
	fmt.Fprintln(conn, markerAgent)
	var o setup
	if err := conn.Receive(&o); err != nil {
		return nil, fmt.Errorf("read the coordinator's setup: %w", err)
	}
	if o.Rejoin != "" {
		return nil, rejoin(conn, o)
	}
	name, _ := os.Hostname() // the coordinator has a name of its own for this node
	g := nodeset.NewGreeting(name, o.Interfaces)
	if err := o.shapeLogin(); err != nil {
		g.Problem = err.Error()
	}
	if o.OrdersTicket != "" {
		go o.serveOrders()
	}
	if o.Ticket != "" {
		return o.callCoordinator(conn, g)
	}
	const clientAddress, serverAddress = 0, 2
	if ends := strings.Fields(os.Getenv("SSH_CONNECTION")); len(ends) > serverAddress {
		g.Network.Remote, _ = netip.ParseAddr(ends[clientAddress])
		g.Network.Local, _ = netip.ParseAddr(ends[serverAddress])
	}
	stream, socket, err := resume.Await(conn, o.Token)
	if err != nil {
		return nil, err
	}
	g.Resume = socket
	return stream, conn.Send(g)
}

// shapeLogin sets what the agent and its ranks inherit from this process.
func (o *setup) shapeLogin() error {
	for _, l := range o.Limits {
		if err := l.adopt(); err != nil {
			return fmt.Errorf("set resource limit %d to %d: %w", l.Resource, l.Soft, err)
		}
	}
	return os.Setenv(rankenv.VarLogin, o.User)
}

// takeDescriptor moves a standard descriptor to one that closes on exec and
// whose reads and writes Close can end. /dev/null takes its place.
func takeDescriptor(fd int) (*os.File, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	moved, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, unix.Stderr+1)
	if err == nil {
		err = unix.SetNonblock(moved, true)
	}
	if err == nil {
		err = unix.Dup3(int(null.Fd()), fd, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("take over descriptor %d: %w", fd, err)
	}
	return os.NewFile(uintptr(moved), "coordinator"), nil
}

type duplex struct{ in, out *os.File }

func (d duplex) Read(p []byte) (int, error)  { return d.in.Read(p) }
func (d duplex) Write(p []byte) (int, error) { return d.out.Write(p) }

func (d duplex) Close() error {
	d.in.Close()
	return d.out.Close()
}
