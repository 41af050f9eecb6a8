package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tlslink"
	"github.com/gorun-hpc/gorun/launcher/internal/plan"
)

// orders is the line that an agent gets on standard input, where, unlike in an
// argument or a variable, other processes cannot see it.
type orders struct {
	// Interfaces is the value of --interface.
	Interfaces string `json:",omitempty"`
	// Addresses are where an agent that srun started finds the coordinator.
	Addresses []string `json:",omitempty"`
	Secret    string   `json:",omitempty"`
	// User and Limits are for an agent that ssh started. User is the one that its host's entry names.
	User   string  `json:",omitempty"`
	Limits []limit `json:",omitempty"`
}

// OverStdio greets the coordinator that started this process through ssh. It
// takes over standard input and output, so that no child can write to the stream.
func OverStdio() (io.ReadWriteCloser, error) {
	in, err := takeDescriptor(unix.Stdin)
	if err != nil {
		return nil, err
	}
	out, err := takeDescriptor(unix.Stdout)
	if err != nil {
		return nil, err
	}
	conn := newStream(duplex{in, out})
	fmt.Fprintln(os.Stderr, markerAgent)
	fmt.Fprintln(conn, markerAgent)
	var o orders
	if err := conn.receive(&o); err != nil {
		return nil, fmt.Errorf("read the coordinator's orders: %w", err)
	}
	g := newGreeting(hostname(), o.Interfaces)
	if err := o.shapeLogin(); err != nil {
		g.Problem = err.Error()
	}
	const clientAddress, serverAddress = 0, 2
	if ends := strings.Fields(os.Getenv("SSH_CONNECTION")); len(ends) > serverAddress {
		g.Network.Remote, _ = netip.ParseAddr(ends[clientAddress])
		g.Network.Local, _ = netip.ParseAddr(ends[serverAddress])
	}
	return conn, conn.send(g)
}

// shapeLogin sets what the agent and its ranks inherit from this process.
func (o *orders) shapeLogin() error {
	for _, l := range o.Limits {
		if err := l.adopt(); err != nil {
			return fmt.Errorf("set resource limit %d to %d: %w", l.Resource, l.Soft, err)
		}
	}
	return os.Setenv(plan.VarLogin, o.User)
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

// DialBack greets the coordinator that started this process through srun.
func DialBack(ctx context.Context) (io.ReadWriteCloser, error) {
	var o orders
	if err := json.NewDecoder(io.LimitReader(os.Stdin, maxLine)).Decode(&o); err != nil {
		return nil, fmt.Errorf("read the coordinator's orders (--srun-args must leave standard input alone): %w", err)
	}
	key, err := tlslink.NewKey(o.Secret)
	if err != nil {
		return nil, err
	}
	g := newGreeting(os.Getenv("SLURMD_NODENAME"), o.Interfaces)
	conn, err := key.DialAny(ctx, o.Addresses)
	if err != nil {
		return nil, fmt.Errorf("host %s cannot reach the coordinator (open the firewall, or choose a network with --interface): %w", g.Name, err)
	}
	g.noteEnds(conn)
	return conn, newStream(conn).send(g)
}
