package status

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/agentapi"
)

// large returns the table of 8,000 ranks on 1,000 hosts, without its heading and padding.
func large(t *testing.T, full bool, edit func(*agentapi.RankStatus)) (lines []string) {
	var status agentapi.Status
	for rank := range 8000 {
		r := agentapi.RankStatus{Rank: rank, Host: fmt.Sprint("n", rank/8), State: "running"}
		edit(&r)
		status.Ranks = append(status.Ranks, r)
	}
	var text strings.Builder
	if err := PrintStatus(&text, status, full); err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(text.String()) {
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return lines[2:]
}

func TestALargeJobFitsAScreen(t *testing.T) {
	oneIsLate := func(r *agentapi.RankStatus) {
		if r.Rank != 4321 {
			r.Waits = []agentapi.Wait{{Operation: "barrier", Seconds: float64(r.Rank % 7), For: []int{4321}}}
		}
	}
	const want = "4321 n540 running - - -\n0-4320,4322-7999 1000 hosts running 6s barrier rank 4321"
	if got := strings.Join(large(t, false, oneIsLate), "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if got := len(large(t, true, oneIsLate)); got != 8000 {
		t.Errorf("the full table has %d lines", got)
	}
	chain := large(t, false, func(r *agentapi.RankStatus) {
		if r.Rank != 4321 {
			r.Waits = []agentapi.Wait{{Operation: "recv", For: []int{(r.Rank + 1) % 8000}}}
		}
	})
	if len(chain) != 17 || chain[0] != "4321 n540 running - - -" || !strings.HasPrefix(chain[16], "and 7984 more") {
		t.Errorf("a chain of waits gives %d lines: %q", len(chain), chain[:min(len(chain), 20)])
	}
	cut := large(t, false, func(r *agentapi.RankStatus) {
		r.Waits = []agentapi.Wait{{Operation: "barrier", For: []int{1, 2, 3}, Unlisted: 4000}}
	})
	if !strings.HasSuffix(cut[0], "barrier ranks 1-3 and 4000 more") {
		t.Errorf("a list that was cut short gives %q", cut)
	}
}
