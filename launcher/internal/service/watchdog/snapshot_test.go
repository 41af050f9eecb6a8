package watchdog

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// Every second rank of 8,000 waits for all the others, whose nodes do not answer.
func TestAHangOfALargeJobIsToldInBrief(t *testing.T) {
	job := &service.Job{}
	var absent []int
	for rank := range 8000 {
		job.Nodes = append(job.Nodes, rank/8)
		if rank%8 == 0 {
			job.Hosts = append(job.Hosts, fmt.Sprint("n", rank/8))
		} else if rank%2 == 1 {
			absent = append(absent, rank)
		}
	}
	snapshot := NewSnapshot(job)
	for rank := 0; rank < 8000; rank += 2 {
		snapshot.AddWait(rank, "barrier", time.Minute, absent)
	}
	snapshot.Finish()
	text := NewFindings(snapshot, nil).Explain(false)
	if strings.Count(text, "\n") > 24 || len(text) > 2000 || !strings.Contains(text, ",31 and 3984 more") {
		t.Errorf("the report is:%s", text)
	}
	listed := 0
	for _, status := range snapshot.Status(job.Describe(service.NewClock())).Ranks {
		for _, wait := range status.Waits {
			listed += len(wait.For)
			if len(wait.For)+wait.Unlisted != 4000 {
				t.Fatalf("rank %d waits for %d and %d more", status.Rank, len(wait.For), wait.Unlisted)
			}
		}
	}
	if listed == 0 || listed > 1<<20 {
		t.Errorf("the status lists %d absent ranks", listed)
	}
}
