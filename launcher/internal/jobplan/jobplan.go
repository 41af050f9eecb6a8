// Package jobplan holds what the launcher works out from a job's Spec, as plain data that survives JSON: what each
// node has ([Survey]), where the ranks go ([Plan]) and how each one starts ([Launch]).
package jobplan

import (
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// Survey is what an agent finds on its node.
type Survey struct {
	Hostname string
	// CPUs lists the hardware threads that ranks may use.
	CPUs []int
	// Parts divides CPUs by each unit that the job's layout refers to.
	Parts map[job.Unit][]Part
	// Cores lists the CPUs of each core in Open MPI's order, if the job has a list that counts them.
	Cores [][]int
	// MaxRanks is how many ranks the node can run, and Limit says why. 0 is job.MaxRanksPerNode.
	MaxRanks int
	Limit    string
	// Backends lists the installed backends that have devices here, best first,
	// or the one that --backend names.
	Backends []Backend
	// Devices are the visible accelerators, whether or not a backend drives them.
	Devices Devices
	// PerNode is the rank count that this node's own Spec asks for, or 0.
	PerNode int
	// Role is the --role of this node's own Spec.
	Role string
	// UnwiredMPI says that a program links an MPI library, for which the style has no wiring.
	UnwiredMPI bool
	// Port is a free TCP port, new with each attempt, or the checked --master-port.
	// Under --warm-restart, NextPort is what the attempt after that is likely to get.
	Port, NextPort int
	// PortError says why Port cannot be used. It matters on rank 0's node only.
	PortError string
	// Notes are warnings for the user.
	Notes []string
}

// Part is a socket, core or the like, without the CPUs that ranks may not use.
type Part struct {
	// ID is a NUMA node's number, and otherwise the part's position.
	ID   int
	CPUs []int
}

// Backend is an installed backend, as the planner needs it.
type Backend struct {
	Name                      string
	Priority                  int
	SingleNode, SharesDevices bool
	Devices                   Devices
}

// Devices is one vendor's visible accelerators.
type Devices struct {
	Vendor string
	// Variable restricts visibility to a list of Device.ID values.
	Variable string
	List     []Device
}

// Device is one accelerator.
type Device struct {
	ID, Model string
	// NUMANode is -1 if it is unknown.
	NUMANode int
}

// Node is a host whose agent has reported.
type Node struct {
	Host   job.Host
	Survey Survey
}

// Plan places a job's ranks. Every agent gets the same one.
type Plan struct {
	Size int
	// Nodes are those that have ranks, indexed by node rank. They are a prefix
	// of the nodes that were offered, and rank 0 is on the first.
	Nodes []PlacedNode
	// ProgramSizes gives the number of ranks of each of Spec.Programs.
	ProgramSizes []int

	Backend string
	// Fallbacks follow Backend under auto, and end in shm.
	Fallbacks []string
	// Unused says why auto passed over backends that have devices.
	Unused string
	// PMI and PMIx say which MPI wiring the ranks get.
	PMI, PMIx bool
	// Universe is MPI_UNIVERSE_SIZE.
	Universe int

	// Notes are warnings that the coordinator prints once, unless Output.Quiet.
	Notes []string
}

// PlacedNode is one node's part of a [Plan].
type PlacedNode struct {
	// Name is the host's name as the user gave it, else its own.
	Name string
	// Role is that of its [Survey].
	Role string
	// Ranks ascend, indexed by local rank. They need not be consecutive.
	Ranks []int
}

// Program returns the index in Spec.Programs of the program that a rank runs.
func (p *Plan) Program(rank int) int {
	for i, size := range p.ProgramSizes {
		if rank -= size; rank < 0 {
			return i
		}
	}
	return 0
}

// NodeOfRank returns each rank's node rank.
func (p *Plan) NodeOfRank() []int {
	nodes := make([]int, p.Size)
	for i, node := range p.Nodes {
		for _, rank := range node.Ranks {
			nodes[rank] = i
		}
	}
	return nodes
}

// Attempt is one start of a job's ranks.
type Attempt struct {
	// JobID is the same for all attempts. It has only letters, digits and dashes.
	JobID string
	// Number counts from 0, and rises with every new start.
	Number int
	// Restarts counts the earlier attempts that failed, and so spent a restart.
	Restarts int
	// MasterAddr is how all ranks reach rank 0's node, and MasterPort is that node's Survey.Port.
	MasterAddr string
	MasterPort int
	// NextMasterPort is that node's Survey.NextPort.
	NextMasterPort int
}

// Launch is how one rank starts. It is made on the rank's node and stays there.
type Launch struct {
	Rank, LocalRank int
	// Program indexes Spec.Programs.
	Program int
	// Path is the executable's absolute path, and Args its whole argument vector.
	Path string
	Args []string
	// Env is the whole environment, with each name once.
	Env []string
	Dir string
	// CPUs is the affinity mask. Nil leaves the inherited one.
	CPUs []int
	// Device is the index among the node's devices, or -1.
	Device int

	Stdout, Stderr Route
	// ErrorFile is where torch's @record writes, and is in Env. It is empty if
	// the job has no log folder. Its folder may not exist yet.
	ErrorFile string
	// Note is a line to print on stderr before the rank starts.
	Note string
}

// Route says where one of a rank's output streams goes.
type Route struct {
	// Console sends it to gorun's own stream, with Tag before each line.
	Console bool
	Tag     string
	// File, if set, gets the stream untagged. Its folder may not exist yet, and
	// other routes may name it too, so it is opened for appending.
	File string
	// Fresh says that File is emptied first, of what an earlier job left.
	Fresh bool
	// Lines that contain one of Filters are also appended to FilterFile, with Tag.
	Filters    []string
	FilterFile string
}

// Setenv sets NAME=value pairs in l.Env, replacing those of the same name.
func (l *Launch) Setenv(pairs ...string) {
	for _, pair := range pairs {
		prefix := pair[:strings.IndexByte(pair, '=')+1]
		i := slices.IndexFunc(l.Env, func(old string) bool { return strings.HasPrefix(old, prefix) })
		if i >= 0 && prefix != "" {
			l.Env[i] = pair
		} else {
			l.Env = append(l.Env, pair)
		}
	}
}

// Getenv returns the value of a variable in l.Env.
func (l *Launch) Getenv(name string) string { return job.Strings(l.Env).Getenv(name) }
