package job

// The values of [Layout.BindTo] that list CPUs for a node's ranks to take in turn. Their owners differ in what
// they do with ranks beyond the list.
const (
	// UnitOrdered is Open MPI's: each rank takes one entry of its [Program.CPUSet], which must have enough.
	UnitOrdered Unit = "cpu-list:ordered"
	// UnitUser is Hydra's: each rank takes one entry of [Layout.CPUList], and further ranks are not bound.
	UnitUser Unit = "user"
	// UnitMap is srun's: as UnitUser, but the list starts again at its end.
	UnitMap Unit = "map_cpu"
)

// RankSlot is the CPUs that a rank file gives a rank.
type RankSlot struct {
	// List is in Open MPI's notation, such as "1:0-2". Empty leaves the rank to the job's binding.
	List string
	// Line is the line of the file.
	Line int
}

// Memory says from which NUMA nodes the ranks' memory comes. The zero value keeps the inherited policy.
type Memory struct {
	Policy MemoryPolicy
	// Nodes are Linux's numbers of the NUMA nodes. [MemoryLocal] has none.
	Nodes []int
}

// MemoryPolicy is a value of -membind.
type MemoryPolicy string

// The memory policies.
const (
	// MemoryLocal takes each page from the node of the CPU that first touches it.
	MemoryLocal MemoryPolicy = "firsttouch"
	// MemoryBind takes pages from the listed nodes alone.
	MemoryBind MemoryPolicy = "bind"
	// MemoryInterleave takes pages from the listed nodes in turn.
	MemoryInterleave MemoryPolicy = "interleave"
)
