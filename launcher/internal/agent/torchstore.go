package agent

import (
	"net"
	"strconv"

	"github.com/gorun-hpc/gorun/launcher/internal/plan/rankenv"
	"github.com/gorun-hpc/gorun/launcher/internal/torchstore"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// openStore serves torch's store, if rank 0 is here and is told that its agent does.
func (t *attempt) openStore() error {
	if len(t.ranks) == 0 || t.ranks[0].number != 0 {
		return nil
	}
	first := t.ranks[0].launch
	if t.spec.Style == job.StyleMpirun || first.Getenv(rankenv.VarAgentStore) != "True" {
		return nil
	}
	port, err := strconv.Atoi(first.Getenv("MASTER_PORT"))
	if err == nil {
		t.store, err = torchstore.Listen(torchstore.Config{
			Address: first.Getenv("MASTER_ADDR"), Port: port, Nodes: t.start.Sources, Refused: t.noteRefusal,
		})
	}
	if err != nil {
		return job.Errorf(job.ExitInternal,
			"cannot serve torch's store on the MASTER_PORT: %w: give another port, or none to get a free one", err)
	}
	return nil
}

func (t *attempt) noteRefusal(caller net.Addr) {
	t.agent.note("torch's store refused a caller at %v, which is another user's or not on the job's nodes; "+
		"if it is a rank, add -x %s=False", caller, rankenv.VarAgentStore)
}

// closeStore frees the port for the next attempt, or for the nodes to meet on.
func (t *attempt) closeStore() {
	if t.store != nil {
		t.store.Close()
	}
}
