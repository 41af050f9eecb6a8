// Package rendezvous joins the goruns that something else has started, one a node, each with its
// own command line. One of them, the server, listens and coordinates; the others are its clients.
package rendezvous

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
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
	// NodeTimeout is set with etcd, where one node relies on the time in which another ends its ranks.
	NodeTimeout time.Duration `json:",omitempty"`
}

func (t ticket) elastic() bool { return t.MinNodes < t.MaxNodes }

// Meeting says where and how the goruns of a job find each other.
type Meeting struct {
	// Hosts are placeholders for the nodes that are needed to start.
	Hosts []job.Host

	ticket
	name     string // this node's
	endpoint string
	// ports are tried in turn. There are several only where gorun picks them.
	ports []int
	// label, if set, tells the job's listener from those of other jobs on these ports.
	label []string
	// Attend sets these, so that a dry run makes no secret.
	secret secret
	key    *tlslink.Key
	log    zerolog.Logger
	spec   *job.Spec
	// came is when this node first attended, and reached when it last stood among a server's waiting nodes.
	came, reached time.Time
	// election is nil without etcd. With it, the server's published addresses take the endpoint's place.
	election  *election
	published []string
	// serves is nil if the server is whoever first listens on the endpoint's machine.
	serves *bool
	// lendPort frees the port while ranks run. Rank 0 may host torch's store on it.
	lendPort bool

	joinTimeout, lastCall time.Duration
}

// ByFlags follows torchrun's flags. What they leave open comes from the
// Kubernetes Indexed Job or the srun step that started this process.
func ByFlags(spec *job.Spec) (*Meeting, error) {
	r, getenv := spec.Rendezvous, spec.Environ.Getenv
	if r.Backend == "etcd" {
		return throughEtcd(spec)
	}
	m := newMeeting(ticket{ID: r.ID, MinNodes: max(r.MinNodes, 1), MaxNodes: r.MaxNodes, NodeRank: r.NodeRank})
	port := cmp.Or(r.MasterPort, staticPort)
	if r.Backend == "c10d" {
		port = c10dPort
	}
	m.endpoint = strings.Trim(r.MasterAddr, "[]")
	var err error
	if r.Endpoint != "" {
		if m.endpoint, port, err = splitEndpoint(r.Endpoint, port); err != nil {
			return nil, err
		}
	}
	m.ports, m.lendPort = []int{port}, r.Backend != "c10d" && !m.elastic()

	index, first := "", ""
	if getenv("JOB_COMPLETION_INDEX") != "" {
		index = "JOB_COMPLETION_INDEX"
		table, _ := os.ReadFile("/etc/hosts") // without it, --master-addr is needed
		first = firstPod(m.name, getenv(index), string(table))
	} else if hostfile.IsStepTask(getenv) {
		nodes, err := hostfile.SlurmStep(getenv)
		if err != nil {
			return nil, err
		}
		if len(nodes) == m.MaxNodes {
			index, first = "SLURM_NODEID", nodes[0].Name
		}
	}
	// An explicit endpoint under srun may be any of the nodes, so the node's number does not say who serves.
	if index != "" && m.NodeRank == noRank && (m.endpoint == "" || index != "SLURM_NODEID") {
		if m.NodeRank, err = nodeNumber(getenv, index); err != nil {
			return nil, err
		}
	}
	if r.Backend == "c10d" && m.endpoint != "" {
		m.NodeRank = noRank
	}
	if m.NodeRank >= m.MaxNodes {
		return nil, fmt.Errorf("this is node %d, but --nnodes is %d: node ranks count from 0", m.NodeRank, m.MaxNodes)
	}
	if m.NodeRank != noRank {
		m.serves = new(m.NodeRank == 0)
	}
	m.endpoint = cmp.Or(m.endpoint, first, "127.0.0.1")
	m.addPlaceholders()
	return m, m.configure(r.Conf)
}

func (m *Meeting) addPlaceholders() {
	for i := range m.MinNodes {
		m.Hosts = append(m.Hosts, job.Host{Name: "node-" + strconv.Itoa(i)})
	}
}

// InStep joins the goruns that srun started, one a node. It returns nil for a step on one node.
func InStep(spec *job.Spec) (*Meeting, error) {
	getenv := spec.Environ.Getenv
	nodes, err := hostfile.SlurmStep(getenv)
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		if node.Slots > 1 {
			return nil, fmt.Errorf("srun started %d copies of gorun on host %s, "+
				"and each would start all of the node's ranks: drop srun, or give it --ntasks-per-node=1 "+
				"(-H localhost makes each copy a job of its own)", node.Slots, node.Name)
		}
	}
	if len(nodes) < 2 {
		return nil, nil
	}
	rank, err := nodeNumber(getenv, "SLURM_NODEID")
	if err != nil {
		return nil, err
	}
	id := getenv("SLURM_JOB_ID") + "." + getenv("SLURM_STEP_ID")
	m := newMeeting(ticket{ID: id, MinNodes: len(nodes), MaxNodes: len(nodes), NodeRank: rank})
	m.name = cmp.Or(getenv("SLURMD_NODENAME"), m.name)
	m.endpoint, m.serves = cmp.Or(spec.Rendezvous.MasterAddr, nodes[0].Name), new(rank == 0)
	m.ports, m.label, m.lendPort = stepPorts(id), []string{"gorun step " + id}, true
	for _, node := range nodes {
		m.Hosts = append(m.Hosts, job.Host{Name: node.Name})
	}
	return m, nil
}

func newMeeting(t ticket) *Meeting {
	name, _ := os.Hostname() // the name only labels the node
	return &Meeting{ticket: t, name: name, joinTimeout: defaultJoinTimeout, lastCall: defaultLastCall}
}

// String says where the nodes meet.
func (m *Meeting) String() string {
	if m.election != nil {
		return "through " + m.election.settings.String()
	}
	if m.NodeRank == noRank {
		return "at " + m.addresses()[0]
	}
	return fmt.Sprintf("at %s, as node %d", m.addresses()[0], m.NodeRank)
}

// MasterPort returns the port that ranks may use, given --master-port, or 0 for any free one.
func (m *Meeting) MasterPort(asked int) int {
	switch {
	case m.label != nil: // its ports are gorun's own choice
	case m.lendPort:
		return m.ports[0]
	case asked == m.ports[0]:
		return 0
	}
	return asked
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
	// In a heterogeneous step, a node's number need not be its place in the step's list, whose first node serves.
	if name == "SLURM_NODEID" && getenv("SLURM_HET_SIZE") != "" {
		nodes, _ := hostfile.SlurmStep(getenv) // the caller has read them
		i := slices.IndexFunc(nodes, func(h job.Host) bool { return h.Name == getenv("SLURMD_NODENAME") })
		if i >= 0 {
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
		return "", 0, fmt.Errorf(
			"--rdzv-endpoint %q: want HOST or HOST:PORT, with a port from 1 to 65535 that all nodes know", endpoint)
	}
	return host, port, nil
}

// configure takes the keys of --rdzv-conf that mean something here.
func (m *Meeting) configure(conf map[string]string) error {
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
		m.serves = new(true)
	case "0", "false", "f", "no", "n":
		m.serves = new(false)
	default:
		return fmt.Errorf("--rdzv-conf is_host=%s: want true or false", text)
	}
	return nil
}

func (m *Meeting) addresses() []string {
	if m.election != nil {
		return m.published
	}
	var addresses []string
	for _, port := range m.ports {
		addresses = append(addresses, net.JoinHostPort(m.endpoint, strconv.Itoa(port)))
	}
	return addresses
}
