package rankenv

import (
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
)

// varSlot is the number of a slot of gorun map.
const varSlot = "GORUN_SLOT"

// ofRank would make a task of gorun map look for peers.
var ofRank = names{env.VarRank, env.VarSize, env.VarLocalRank, env.VarLocalSize, env.VarNodeRank, env.VarDevice}

// asSlot has the agent's own executable run the program once for each task. Tasks are no ranks of one job,
// so they get the program's environment and their slot's device.
func (r *rank) asSlot(launch *jobplan.Launch) {
	v := programEnviron(r.spec, &r.spec.Programs[r.program], r.site)
	v.drop(ofRank)
	v[env.VarJobID], v["PWD"] = r.attempt.JobID, launch.Dir
	v.setInt(varSlot, r.rank)
	if found, device := r.devices(), r.device(); device != env.NoDevice {
		if found.Variable != "" {
			v[found.Variable], device = found.List[device].ID, 0
		}
		v.setInt(env.VarDevice, device)
	}
	if v["SLURM_JOB_ID"] != "" {
		v.setPairs([]string{
			"SLURM_NTASKS=1", "SLURM_NPROCS=1", "SLURM_STEP_NUM_TASKS=1", "SLURM_PROCID=0", "SLURM_LOCALID=0",
		})
	}
	launch.Env = v.pairs()
	if !r.site.DryRun {
		slot := []string{"gorun", agentapi.MapSlotCommand, r.site.Socket, strconv.Itoa(r.rank), launch.Path}
		launch.Path, launch.Args = spawn.Self, slices.Concat(slot, launch.Args)
	}
}
