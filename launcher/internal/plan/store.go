package plan

import (
	"strconv"

	"github.com/gorun-hpc/gorun/launcher/job"
)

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
