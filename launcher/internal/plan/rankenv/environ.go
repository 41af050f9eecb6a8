package rankenv

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// setVariables adds a rank's own variables to v, a copy of its program's environment.
// All ranks of a program on a node set the same names, so they can use one copy in turn.
func (r *rank) setVariables(v, program variables) error {
	device := r.device()
	if r.spec.Layout.VirtualLocalRank {
		if err := r.showOwnDevice(v, program); err != nil {
			return err
		}
		device = min(device, 0)
	} else if r.onInstances() {
		v[r.devices().Variable], device = r.devices().List[device].ID, 0
	}
	r.setGPUVariables(v)
	c := &r.spec.Collectives
	v.setPairs(env.Rank{
		Rank: r.rank, Size: r.plan.Size, LocalRank: r.local, LocalSize: r.localSize(), NodeRank: r.site.Node,
		JobID: r.attempt.JobID, Socket: r.site.Socket, Device: device, ShareDevices: c.ShareDevices,
		Backend: r.plan.Backend, BackendFallbacks: r.plan.Fallbacks, BackendOptions: c.Options,
		Placement: c.Placement, StreamPolicy: c.StreamPolicy, Streams: c.Streams,
	}.Environ())
	if r.plan.Unused != "" {
		v[env.VarBackendNote] = "collectives use shm, and no device, because " + r.plan.Unused
	}
	if r.spec.Style != job.StyleMpirun {
		r.setTorchVariables(v)
	}
	if r.spec.Style == job.StyleTorchrun {
		r.setTorchDefaults(v)
	}
	if c.MPI != job.MPINone && (r.spec.Style != job.StyleTorchrun || c.MPI != job.MPIAuto) {
		r.setMPIVariables(v)
	}
	if r.spec.Failure.Inspect != "off" {
		v.setDefault("PYTHONFAULTHANDLER", "1") // so that a crash prints its Python stack
	}
	if v["SLURM_JOB_ID"] != "" {
		v.setInt("SLURM_PROCID", r.rank)
		v.setInt("SLURM_LOCALID", r.local)
	}
	return nil
}

func (r *rank) setTorchVariables(v variables) {
	v.setInt("RANK", r.rank)
	v.setInt("WORLD_SIZE", r.plan.Size)
	v.setInt("LOCAL_RANK", r.deviceRank())
	v.setInt("LOCAL_WORLD_SIZE", r.localSize())
	v.setInt("GROUP_RANK", r.site.Node)
	v.setInt("GROUP_WORLD_SIZE", len(r.plan.Nodes))
	v["ROLE_NAME"] = r.spec.Torch.Role
	roleRank, roleSize := r.rank, r.plan.Size
	for _, node := range r.plan.Nodes {
		if node.Role != r.spec.Torch.Role {
			before, _ := slices.BinarySearch(node.Ranks, r.rank)
			roleRank, roleSize = roleRank-before, roleSize-len(node.Ranks)
		}
	}
	v.setInt("ROLE_RANK", roleRank)
	v.setInt("ROLE_WORLD_SIZE", roleSize)
	// Scripts written for mpirun pass these two with -x, and mean them.
	asked := r.spec.Programs[r.program].Env
	v["MASTER_ADDR"] = cmp.Or(asked.Getenv("MASTER_ADDR"), r.attempt.MasterAddr)
	v["MASTER_PORT"] = cmp.Or(asked.Getenv("MASTER_PORT"), strconv.Itoa(r.attempt.MasterPort))
	v["TORCHELASTIC_RUN_ID"] = r.runID()
	v.setInt("TORCHELASTIC_RESTART_COUNT", r.attempt.Restarts)
	v.setInt("TORCHELASTIC_MAX_RESTARTS", r.spec.Failure.MaxRestarts)
	v[VarAgentStore] = r.agentStore(v)
	if path := r.errorFile(); path != "" {
		v["TORCHELASTIC_ERROR_FILE"] = path
	}
}

// runID is the same for a job's attempts. torchrun calls a job without --rdzv-id "none".
func (r *rank) runID() string {
	if r.spec.Style == job.StyleTorchrun && !r.spec.Rendezvous.Standalone && r.spec.Rendezvous.ID == "" {
		return "none"
	}
	return cmp.Or(r.spec.Rendezvous.ID, r.attempt.JobID)
}

func (r *rank) setTorchDefaults(v variables) {
	v.setDefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
	if r.localSize() > 1 {
		v.setDefault("OMP_NUM_THREADS", "1")
	}
	signals := "SIGTERM,SIGINT,SIGHUP,SIGQUIT"
	if numbers := r.spec.Failure.StopSignals; len(numbers) > 0 {
		names := make([]string, len(numbers))
		for i, number := range numbers {
			names[i] = unix.SignalName(syscall.Signal(number))
		}
		signals = strings.Join(names, ",")
	}
	v["TORCHELASTIC_SIGNALS_TO_HANDLE"] = signals
}

func (r *rank) setMPIVariables(v variables) {
	v.setInt("OMPI_COMM_WORLD_RANK", r.rank)
	v.setInt("OMPI_COMM_WORLD_SIZE", r.plan.Size)
	v.setInt("OMPI_COMM_WORLD_LOCAL_RANK", r.local)
	v.setInt("OMPI_COMM_WORLD_LOCAL_SIZE", r.localSize())
	v.setInt("OMPI_COMM_WORLD_NODE_RANK", r.local) // not the node's index: the rank's, among the node's
	v.setInt("OMPI_UNIVERSE_SIZE", r.plan.Universe)
	v.setInt("MPI_LOCALRANKID", r.local)
	v.setInt("MPI_LOCALNRANKS", r.localSize())
	if r.plan.PMI {
		v.setInt("PMI_RANK", r.rank)
		v.setInt("PMI_SIZE", r.plan.Size)
		v["PMI_HOSTNAME"] = r.site.Survey.Hostname
	}
	if r.spec.Style == job.StyleMpirun {
		v.setDefault("GFORTRAN_UNBUFFERED_PRECONNECTED", "y")
	}
}

// showOwnDevice cuts the visibility variable down to this rank's entry. Where
// no device was found, it goes by the text of CUDA's variable, as torchrun does.
func (r *rank) showOwnDevice(v, program variables) error {
	found := r.devices()
	if len(found.List) > 0 && found.Variable == "" {
		return job.Usagef("--virtual-local-rank: no variable hides %s devices: leave the flag out", found.Vendor)
	}
	name, entries := cmp.Or(found.Variable, discover.VarCUDA), []string(nil)
	for _, device := range found.List {
		entries = append(entries, device.ID)
	}
	if list, set := program[name]; entries == nil && !set {
		v.setInt(name, r.seat())
		return nil
	} else if entries == nil {
		entries = slices.DeleteFunc(strings.Split(list, ","), func(entry string) bool { return entry == "" })
	}
	if len(entries) == 0 || r.localSize() > len(entries) && !r.spec.Collectives.ShareDevices {
		return job.Usagef("--virtual-local-rank needs a device for each of the %d ranks on %s, which shows %d: "+
			"run fewer ranks, or add --share-devices",
			r.localSize(), r.host(), len(entries))
	}
	v[name] = strings.TrimSpace(entries[r.seat()%len(entries)])
	return nil
}

// VarAgentStore is "True" if the agent of rank 0 serves torch's store, and "False" if rank 0 does.
const VarAgentStore = "TORCHELASTIC_USE_AGENT_STORE"

// agentStore returns the value of [VarAgentStore]. Programs that were written for
// torchrun expect its store. Others may bind MASTER_PORT, or meet on a port of
// their own, where torch would wait in vain for an agent.
func (r *rank) agentStore(v variables) string {
	served := r.spec.Style == job.StyleTorchrun && v["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] != "1"
	if asked, err := strconv.ParseBool(r.spec.Programs[r.program].Env.Getenv(VarAgentStore)); err == nil {
		served = asked
	}
	if served {
		return "True"
	}
	return "False"
}
