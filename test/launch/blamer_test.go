package launch

import (
	"context"
	"os"
	"strconv"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/rankconn"
)

// blame is the scripts' program "blame RANK". It tells the agent that a call
// has failed because of that rank, as package ccl does.
func blame() {
	place, err := env.Read(os.Getenv)
	must(err)
	culprit, err := strconv.Atoi(os.Args[1])
	must(err)
	m, err := rankconn.Join(context.Background(), place)
	must(err)
	m.Tell(agentapi.TypeBlame.Frame(agentapi.Blame{Culprit: culprit}))
	must(m.Close())
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
