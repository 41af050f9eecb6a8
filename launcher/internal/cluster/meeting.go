package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tlslink"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// torchrun's defaults.
const (
	staticPort         = 29500
	c10dPort           = 29400
	defaultJoinTimeout = 10 * time.Minute
	defaultLastCall    = 30 * time.Second
)

const noRank = -1

// ticket is what a node believes about the job that it comes to join.
type ticket struct {
	ID                 string
	MinNodes, MaxNodes int
	// NodeRank is the place that the node asks for, or noRank.
	NodeRank int
}

func (t ticket) elastic() bool { return t.MinNodes < t.MaxNodes }

// meeting says where and how the goruns of a job find each other. One of them,
// the host, listens and coordinates; the others are its guests.
type meeting struct {
	ticket
	name     string // this node's
	endpoint string
	// ports are tried in turn. There are several only where gorun picks them.
	ports []int
	// label, if set, tells the job's listener from those of other jobs on these ports.
	label []string
	// secret is found when the node attends, so that a dry run makes none.
	secret secret
	// isHost is nil if the host is whoever first listens on the endpoint's machine.
	isHost *bool
	// lendPort frees the port while ranks run. Rank 0 may host torch's store on it.
	lendPort bool

	joinTimeout, lastCall time.Duration
}

// meetByFlags follows torchrun's flags. What they leave open comes from the
// Kubernetes Indexed Job or the srun step that started this process.
func (c *Choice) meetByFlags() error {
	r, getenv := c.spec.Rendezvous, c.spec.Environ.Getenv
	m := newMeeting(ticket{r.ID, max(r.MinNodes, 1), r.MaxNodes, r.NodeRank})
	port := cmp.Or(r.MasterPort, staticPort)
	if r.Backend == "c10d" {
		port = c10dPort
	}
	m.endpoint = strings.Trim(r.MasterAddr, "[]")
	var err error
	if r.Endpoint != "" {
		if m.endpoint, port, err = splitEndpoint(r.Endpoint, port); err != nil {
			return err
		}
	}
	m.ports, m.lendPort = []int{port}, r.Backend != "c10d" && !m.elastic()

	index, first := "", ""
	if getenv("JOB_COMPLETION_INDEX") != "" {
		index = "JOB_COMPLETION_INDEX"
		table, _ := os.ReadFile("/etc/hosts") // without it, --master-addr is needed
		first = firstPod(hostname(), getenv(index), string(table))
	} else if isStepTask(getenv) {
		nodes, err := hostfile.SlurmStep(getenv)
		if err != nil {
			return err
		}
		if len(nodes) == m.MaxNodes {
			index, first = "SLURM_NODEID", nodes[0].Name
		}
	}
	// An explicit endpoint under srun may be any of the nodes, so the node's number does not say who hosts.
	if index != "" && m.NodeRank == noRank && (m.endpoint == "" || index != "SLURM_NODEID") {
		if m.NodeRank, err = nodeNumber(getenv, index); err != nil {
			return err
		}
	}
	if r.Backend == "c10d" && m.endpoint != "" {
		m.NodeRank = noRank
	}
	if m.NodeRank >= m.MaxNodes {
		return fmt.Errorf("this is node %d, but --nnodes is %d: node ranks count from 0", m.NodeRank, m.MaxNodes)
	}
	if m.NodeRank != noRank {
		m.isHost = new(m.NodeRank == 0)
	}
	m.endpoint = cmp.Or(m.endpoint, first, "127.0.0.1")
	if m.lendPort {
		c.spec.Rendezvous.MasterPort = port
	} else if r.MasterPort == port {
		c.spec.Rendezvous.MasterPort = 0
	}
	c.Mode, c.Source, c.Hosts = ModeRendezvous, "--nnodes", nil
	for i := range m.MinNodes {
		c.Hosts = append(c.Hosts, job.Host{Name: "node-" + strconv.Itoa(i)})
	}
	err = m.configure(r.Conf)
	c.meeting = m
	return err
}

// meetInStep joins the goruns that srun started, one a node.
func (c *Choice) meetInStep() error {
	getenv := c.spec.Environ.Getenv
	nodes, err := hostfile.SlurmStep(getenv)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if node.Slots > 1 {
			return fmt.Errorf("srun started %d copies of gorun on host %s, and each would start all of the node's ranks: "+
				"drop srun, or give it --ntasks-per-node=1 (-H localhost makes each copy a job of its own)", node.Slots, node.Name)
		}
	}
	if len(nodes) < 2 {
		return nil
	}
	rank, err := nodeNumber(getenv, "SLURM_NODEID")
	if err != nil {
		return err
	}
	id := getenv("SLURM_JOB_ID") + "." + getenv("SLURM_STEP_ID")
	m := newMeeting(ticket{id, len(nodes), len(nodes), rank})
	m.name = cmp.Or(getenv("SLURMD_NODENAME"), m.name)
	m.endpoint, m.isHost = cmp.Or(c.spec.Rendezvous.MasterAddr, nodes[0].Name), new(rank == 0)
	m.ports, m.label, m.lendPort = stepPorts(id), []string{"gorun step " + id}, true
	c.Mode, c.Source, c.meeting = ModeRendezvous, "SLURM_STEP_NODELIST", m
	c.Hosts = nil
	for _, node := range nodes {
		c.Hosts = append(c.Hosts, job.Host{Name: node.Name})
	}
	return nil
}

func newMeeting(t ticket) meeting {
	return meeting{ticket: t, name: hostname(), joinTimeout: defaultJoinTimeout, lastCall: defaultLastCall}
}

// stepPorts returns ports that every task of a step can work out, below those
// that the kernel hands out and those that become a MASTER_PORT.
func stepPorts(id string) []int {
	const lowest, span, candidates = 11000, 9000, 4
	hash := fnv.New32a()
	var ports []int
	for range candidates {
		hash.Write([]byte(id))
		ports = append(ports, lowest+int(hash.Sum32()%span))
	}
	return ports
}

func nodeNumber(getenv func(string) string, name string) (int, error) {
	// The number of a node in a heterogeneous step need not be its place in the step's list, whose first node hosts.
	if name == "SLURM_NODEID" && getenv("SLURM_HET_SIZE") != "" {
		nodes, _ := hostfile.SlurmStep(getenv) // the caller has read them
		if i := slices.IndexFunc(nodes, func(h job.Host) bool { return h.Name == getenv("SLURMD_NODENAME") }); i >= 0 {
			return i, nil
		}
	}
	n, err := strconv.Atoi(getenv(name))
	if err != nil || n < 0 {
		return 0, fmt.Errorf("%s=%q is not a node's number", name, getenv(name))
	}
	return n, nil
}

// firstPod returns the name of pod 0 of an Indexed Job. Its pods are called
// JOB-INDEX, and /etc/hosts gives each its domain under the headless Service.
func firstPod(own, index, hostsTable string) string {
	own, _, _ = strings.Cut(own, ".")
	name, indexed := strings.CutSuffix(own, "-"+index)
	if !indexed {
		return ""
	}
	for word := range strings.FieldsSeq(hostsTable) {
		if domain, found := strings.CutPrefix(word, own+"."); found {
			return name + "-0." + domain
		}
	}
	return name + "-0"
}

// splitEndpoint reads HOST[:PORT]. An IPv6 address takes a port only in brackets.
func splitEndpoint(endpoint string, defaultPort int) (string, int, error) {
	endpoint = strings.TrimSpace(endpoint)
	bare := strings.Trim(endpoint, "[]")
	if _, err := netip.ParseAddr(bare); err == nil || !strings.Contains(endpoint, ":") {
		return bare, defaultPort, nil
	}
	host, text, _ := net.SplitHostPort(endpoint)
	port, err := strconv.Atoi(text)
	if err != nil || port < 1 || port > math.MaxUint16 {
		return "", 0, fmt.Errorf("--rdzv-endpoint %q: want HOST or HOST:PORT, with a port from 1 to 65535 that all nodes know", endpoint)
	}
	return host, port, nil
}

// configure takes the keys of --rdzv-conf that mean something here.
func (m *meeting) configure(conf map[string]string) error {
	for _, setting := range []struct {
		key   string
		value *time.Duration
	}{{"timeout", &m.joinTimeout}, {"join_timeout", &m.joinTimeout}, {"last_call_timeout", &m.lastCall}} {
		text, given := conf[setting.key]
		if !given {
			continue
		}
		var err error
		if *setting.value, err = env.ParseDuration(text); err != nil {
			return fmt.Errorf("--rdzv-conf %s: %w", setting.key, err)
		}
	}
	switch text := conf["is_host"]; strings.ToLower(text) {
	case "":
	case "1", "true", "t", "yes", "y":
		m.isHost = new(true)
	case "0", "false", "f", "no", "n":
		m.isHost = new(false)
	default:
		return fmt.Errorf("--rdzv-conf is_host=%s: want true or false", text)
	}
	return nil
}

// attend hosts the meeting, or joins it as a guest.
func (m meeting) attend(ctx context.Context, spec *job.Spec, log zerolog.Logger) (nodeset.Fleet, io.ReadWriteCloser, error) {
	var err error
	if m.secret, err = findSecret(spec.Environ.Getenv); err != nil {
		return nil, nil, err
	}
	key, err := tlslink.NewKey(m.secret.text, m.label...)
	if err != nil {
		return nil, nil, err
	}
	g := newGreeting(m.name, spec.Nodes.Interface)
	if err := g.check(); err != nil {
		return nil, nil, err
	}
	g.Ticket, g.Network.Pinned = m.ticket, cmp.Or(spec.Rendezvous.LocalAddr, g.Network.Pinned)
	if m.isHost != nil && *m.isHost || m.isHost == nil && resolvesHere(ctx, m.endpoint) {
		host, err := hostMeeting(m, key, g, log)
		if err == nil {
			return host, nil, nil
		}
		// Of several goruns on the endpoint's machine, the first one hosts.
		if m.isHost != nil || !errors.Is(err, syscall.EADDRINUSE) {
			return nil, nil, err
		}
	}
	if limit := spec.Failure.Timeout; limit > 0 { // once the node has joined, the coordinator keeps the time
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit,
			job.Errorf(job.ExitTimeout, "timed out after %v (--timeout), waiting to join the job at %s", limit, m.addresses()[0]))
		defer cancel()
	}
	conn, err := m.join(ctx, key, g, log)
	return nil, conn, err
}

func (m meeting) addresses() []string {
	var addresses []string
	for _, port := range m.ports {
		addresses = append(addresses, net.JoinHostPort(m.endpoint, strconv.Itoa(port)))
	}
	return addresses
}
