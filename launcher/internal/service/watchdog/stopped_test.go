package watchdog

import (
	"testing"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

func TestARankThatIsStoppedInsideACollectiveIsTheCulprit(t *testing.T) {
	s := NewSnapshot(&service.Job{Nodes: make([]int, 3), Hosts: []string{"a"}})
	for rank, state := range []string{Running, Stopped, Running} {
		r := Record{Rank: rank}
		r.Comm, r.Kind, r.Pending = agentapi.WorldComm, backend.AllReduce, true
		s.AddReport(Report{
			Ranks: []agentapi.RankStatus{{Rank: rank, State: state}}, Worlds: map[int]World{0: {Records: []Record{r}}},
		})
	}
	s.Finish()
	for rank := range 3 {
		if got := s.Culprit(rank); got != 1 {
			t.Errorf("from rank %d, the blame falls on %d:%s", rank, got, s.Explain())
		}
	}
	if awaited := s.Ranks[1].Waits[0].For; len(awaited) > 0 {
		t.Errorf("the stopped rank waits for %v", awaited)
	}
}
