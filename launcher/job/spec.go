// Package job describes a job as plain data that survives JSON: what is asked for ([Spec]), and how it ended.
package job

import (
	"cmp"
	"time"

	"github.com/gorun-hpc/gorun/env"
)

// Limits on a job's size.
const (
	MaxRanks        = 1 << 20
	MaxRanksPerNode = 4096
)

// Style says whose conventions a command follows.
type Style string

// The styles.
const (
	// StyleGorun gives ranks the variables of both peers and no tuning defaults.
	StyleGorun Style = "gorun"
	// StyleTorchrun has no MPI wiring, and never starts agents on other nodes.
	StyleTorchrun Style = "torchrun"
	// StyleMpirun has none of torchrun's variables.
	StyleMpirun Style = "mpirun"
)

// Spec is all that the command line says. [Defaults] returns one to start from.
type Spec struct {
	Style Style
	// Programs take consecutive ranks, in this order.
	Programs []Program
	// Environ and Dir are those of the gorun that the user started.
	Environ Strings
	Dir     Text
	// Origin is the name of that gorun's host.
	Origin string
	// Umask is that gorun's. With nil, each node keeps its own.
	Umask *int

	Nodes       Nodes
	Rendezvous  Rendezvous
	Layout      Layout
	Collectives Collectives
	Failure     Failure
	Output      Output
	Torch       Torch
	Preload     Preload
	// Map is nil unless the job is one of gorun map.
	Map *Map

	// DryRun asks for the plan to be printed, and no rank to start.
	DryRun bool
}

// Defaults returns the Spec of a command line without flags or programs.
func Defaults() Spec {
	return Spec{
		Style:      StyleGorun,
		Rendezvous: Rendezvous{NodeRank: -1},
		Collectives: Collectives{
			Backend: BackendAuto, Placement: env.PlacementAuto,
			StreamPolicy: env.PolicyAuto, Streams: env.DefaultStreams, MPI: MPIAuto,
		},
		Failure: Failure{Grace: 30 * time.Second, Backoff: time.Minute},
		Torch:   Torch{Role: "default"},
	}
}

// Program is one command of a job.
type Program struct {
	// Args is the command as typed, and Kind says what its first word is.
	Args Strings
	Kind Kind
	// Ranks is -np, or 0 if that was not given.
	Ranks int
	// Dir is the working directory, relative to Spec.Dir. Empty is Spec.Dir.
	Dir Text
	// Env holds NAME=value pairs that are set on top of the inherited ones.
	Env Strings
	// Path holds folders that are searched for the program before PATH.
	Path Text
	// Bare gives the ranks their node's own environment in place of Spec.Environ.
	Bare bool
	// Clean leaves the ranks only PATH, and the variables of Slurm, gorun and the node, below those of Env.
	Clean bool
	// Hosts and HostFile, if set, are the program's own, and read as those of [Nodes] are.
	Hosts    []Host
	HostFile string
	// CPUSet narrows the job's CPUs for this program. Its order counts under [UnitOrdered].
	CPUSet []int
}

// Kind says how a program is run.
type Kind string

// The kinds of program.
const (
	// KindAuto leaves it to the file's name and first bytes.
	KindAuto   Kind = ""
	KindDirect Kind = "direct"
	KindScript Kind = "python script"
	KindModule Kind = "python module"
)

// Nodes says which machines gorun starts agents on, and how.
type Nodes struct {
	// Hosts are those of -H, each once.
	Hosts []Host
	// HostFile is --hostfile.
	HostFile string
	// RankFile is --rankfile, and InSequence gives each entry of the host list one rank.
	RankFile   string
	InSequence bool
	// NoLocal keeps ranks off this machine, and Exclude off the named hosts.
	NoLocal bool
	Exclude []string
	// Count is how many of the hosts the job uses, or 0 for all.
	Count int
	// Spares is how many of the hosts, from the last, are kept back to replace others.
	Spares int
	// Dialect says whose rules turn the hosts into places. It is empty until a flag or variable chooses.
	Dialect Dialect
	// Scheduler is -rmk: the only one whose allocation counts. Empty means any.
	Scheduler string
	// DefaultSlots is for hosts that name no slots. 0 leaves that to the plan.
	DefaultSlots int
	// Rsh is --rsh as typed: a command with its options. Empty means ssh.
	Rsh string
	// RshArgs are further options for it, as typed.
	RshArgs string
	// SrunArgs are extra arguments for srun, one a word.
	SrunArgs []string
	// Interface names the network interface for links and collectives.
	Interface string
	// Fanout is --fanout, or 0.
	Fanout int
}

// TreeFanout returns how many nodes the coordinator, and each node below it in a large job, starts and serves.
func (n *Nodes) TreeFanout() int { return cmp.Or(max(n.Fanout, 0), 64) }

// Preload says what is copied to a folder on each node for as long as the job runs.
type Preload struct {
	// Binary copies each program's first word, and Files the named files and folders.
	Binary bool
	Files  Strings
	// Enter starts the ranks in that folder, as Files does.
	Enter bool
}

// Any reports whether the nodes need such a folder.
func (p *Preload) Any() bool { return p.Binary || p.Enter || len(p.Files) > 0 }

// Dialect is a way to read a host list.
type Dialect string

// The dialects.
const (
	// DialectOpenMPI adds up each host's slots, and fills the hosts in order.
	DialectOpenMPI Dialect = "openmpi"
	// DialectHydra follows the list entry by entry, and starts again at its end.
	DialectHydra Dialect = "hydra"
	// DialectExact follows a list that gorun has made, which has each rank's host.
	DialectExact Dialect = "exact"
)

// Rendezvous holds the flags with which goruns that something else started, one a node, find each other.
type Rendezvous struct {
	// MinNodes and MaxNodes are --nnodes, or 0 if that was not given.
	MinNodes, MaxNodes int
	// NodeRank is --node-rank, or -1.
	NodeRank int
	// MasterAddr and MasterPort are empty and 0 unless given.
	MasterAddr string
	MasterPort int
	// Backend is "static", "c10d" or, unless given, empty.
	Backend string
	// Endpoint is --rdzv-endpoint as typed: HOST[:PORT].
	Endpoint string
	ID       string
	// Conf holds the pairs of --rdzv-conf.
	Conf map[string]string
	// LocalAddr is the address that this node advertises.
	LocalAddr string
	// Standalone means this node alone. The other fields are then unset.
	Standalone bool
}

// Layout says how ranks are spread over nodes, CPUs and devices.
type Layout struct {
	// PerNode is a number of ranks a node, or 0.
	PerNode int
	// PerUnit, if set, makes PerNode count for each such part of a node.
	PerUnit Unit
	// PerNodeIsExact refuses a number of ranks that leaves a node with fewer.
	PerNodeIsExact bool
	// MapBy is the unit over which consecutive ranks are dealt. Empty fills each node in turn.
	MapBy Unit
	// RankBy numbers the ranks that MapBy has dealt: across the nodes in turn ([UnitNode]), node after
	// node ([UnitSlot]), or also part after part of each node ([UnitCore]). Empty follows MapBy.
	RankBy Unit
	// BindTo is the unit to which each rank is confined. Empty leaves the inherited mask.
	BindTo Unit
	// CPUsPerRank is how many cores (hardware threads, with HardwareThreads) each rank is bound to, or 0.
	CPUsPerRank int
	// HardwareThreads counts hardware threads as CPUs, in place of cores.
	HardwareThreads bool
	// CPUSet narrows the inherited mask.
	CPUSet []int
	// CPUList holds sets of CPUs for [UnitUser] and [UnitMap], as Linux numbers them.
	CPUList [][]int
	// RankSlots is filled from the rank file, by rank.
	RankSlots []RankSlot
	// Seats is filled if other goruns have slots of the allocation: for each node, the slots of its ranks.
	Seats  [][]int
	Memory Memory
	// NoOversubscribe refuses more ranks than slots.
	NoOversubscribe bool
	// ReportBindings asks for each rank's CPUs on stderr.
	ReportBindings bool
	// VirtualLocalRank shows each rank its own device alone.
	VirtualLocalRank bool
}

// Unit is a part of a cluster.
type Unit string

// The units.
const (
	UnitNode   Unit = "node"
	UnitSocket Unit = "socket"
	UnitNUMA   Unit = "numa"
	UnitL3     Unit = "l3cache"
	UnitL2     Unit = "l2cache"
	UnitL1     Unit = "l1cache"
	UnitCore   Unit = "core"
	UnitThread Unit = "hwthread"
	// UnitSlot, for numbering, is a place for one rank on a node.
	UnitSlot Unit = "slot"
	// UnitShare, for binding, is an even share of the cores near the rank's device.
	UnitShare Unit = "exclusive"
	// UnitDevice, for counting, is an accelerator.
	UnitDevice Unit = "gpu"
	// UnitAuto, for counting, is UnitDevice on a node that has any, else UnitThread.
	UnitAuto Unit = "auto"
)

// BackendAuto lets the plan choose the backend.
const BackendAuto = "auto"

// Collectives holds the settings of backends and MPI.
type Collectives struct {
	Backend      string
	Options      map[string]string
	Placement    env.Placement
	StreamPolicy env.StreamPolicy
	Streams      int
	ShareDevices bool
	MPI          MPI
	// PMIPort serves PMI on a loopback port, in place of an inherited socket.
	PMIPort bool
	// Universe is MPI_UNIVERSE_SIZE, or 0 to count the slots.
	Universe int
}

// MPI is a value of --mpi.
type MPI string

// The values of --mpi.
const (
	MPIAuto MPI = "auto"
	MPIPMI  MPI = "pmi"
	MPIPMIx MPI = "pmix"
	MPINone MPI = "none"
)

// Failure says when a job ends, and how.
type Failure struct {
	// Timeout limits the job, and CollectiveTimeout one operation. 0 is no limit.
	Timeout, CollectiveTimeout time.Duration
	// Inspect is "off" to keep gorun's probes out of the ranks and to read no stacks. Otherwise it is "on" or empty.
	Inspect string
	// FullStacks has the reports of hangs show every frame of every rank.
	FullStacks bool
	// NodeTimeout is how long a node may be silent before it counts as lost. 0 is 2 minutes.
	NodeTimeout time.Duration
	// Grace is the time between SIGTERM and SIGKILL.
	Grace       time.Duration
	MaxRestarts int
	// KeepGoing lets the other ranks run to their end after one has failed.
	KeepGoing bool
	// NoRestartOn lists the exit codes after which the job is not restarted.
	NoRestartOn []int
	// WarmRestart keeps an interpreter beside each Python rank, which has run its leading imports for the next attempt.
	WarmRestart bool
	// Backoff is the longest wait before a restart, when failures come in quick succession.
	Backoff time.Duration
	// HealthCheck is a shell command that each node must pass before an attempt, within HealthTimeout. 0 is a minute.
	HealthCheck   string
	HealthTimeout time.Duration
	// StopSignals holds the numbers of --signals-to-handle: signals that are
	// passed on and end the job, beyond those that always do.
	StopSignals []int
}

// The values of [Output.Stdin] that name no rank.
const (
	// StdinNone gives every rank /dev/null.
	StdinNone = -1
	// StdinShared has the ranks of each gorun share its input, as under torchrun.
	StdinShared = -2
	// StdinAttach has each rank wait for what `gorun attach` sends it.
	StdinAttach = -3
)

// Output holds the settings of input and output.
type Output struct {
	// Tag is a template for the start of each line on the console, with ${rank},
	// ${padded_rank}, ${local_rank}, ${node_rank}, ${role_name}, ${hostname} and ${stream}.
	Tag string
	// TeeTag is the template for streams that Tee selects, if Tag is empty.
	TeeTag string
	LogDir string
	// Redirects selects the streams that go to a file alone, and Tee those that go to both.
	Redirects, Tee Selection
	// LocalRanks lists the local ranks that reach the console. Nil means all.
	LocalRanks []int
	// Lines that contain one of StdoutFilters or StderrFilters are also collected in a file under LogDir.
	StdoutFilters, StderrFilters []string
	// StdoutPattern and StderrPattern are templates, like Tag, for files that take the console's place.
	StdoutPattern, StderrPattern string
	// PatternsCopy keeps the console beside those files.
	PatternsCopy bool

	// Fold prints a line that several ranks wrote once. It needs the Tag "[${rank}] ", and no Timestamp.
	Fold bool
	// Timestamp puts the time before each line on the console.
	Timestamp bool
	// MergeStderr sends the ranks' stderr wherever their stdout goes.
	MergeStderr bool
	// Stdin is the rank that reads gorun's input, or StdinNone, StdinShared or StdinAttach.
	Stdin int
	// Report and Trace name files to write.
	Report, Trace string
	// Verbose asks for the launcher's own log; Quiet drops its notes and warnings.
	Verbose, Quiet bool
}

// Reads reports whether a rank gets gorun's input.
func (o *Output) Reads(rank int) bool { return o.Stdin == rank || o.Stdin == StdinShared }

// Streams is a set of a rank's output streams, numbered as by torchrun.
type Streams int

// The streams.
const (
	Stdout Streams = 1
	Stderr Streams = 2
)

// Selection picks streams, of all ranks or by local rank.
type Selection struct {
	All     Streams
	ByLocal map[int]Streams
}

// Of returns the streams selected for a local rank.
func (s Selection) Of(localRank int) Streams { return s.All | s.ByLocal[localRank] }

// Torch holds what only torchrun's conventions need.
type Torch struct {
	Role string
	// Interpreter runs Python programs. Empty means python3 or python on PATH.
	Interpreter string
	// LocalRankArg passes --local-rank=N to the program, as torch.distributed.launch does.
	LocalRankArg bool
}
