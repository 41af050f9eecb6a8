package status

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/textio"
)

const (
	// mostUnfolded is the largest job whose ranks have a line each.
	mostUnfolded = 64
	mostFolded   = 16
)

// crowd is the ranks that are in one state and one operation.
type crowd struct {
	state string
	wait  agentapi.Wait
	ranks []int
	hosts []string
}

// printFolded writes a line for each crowd. The small ones come first, since the odd ranks are those that matter.
func printFolded(out io.Writer, ranks []agentapi.RankStatus) error {
	var crowds []*crowd
	byKey := map[[3]string]*crowd{}
	for _, rank := range ranks {
		var longest agentapi.Wait
		if len(rank.Waits) > 0 {
			longest = rank.Waits[0]
		}
		key := [3]string{rank.State, longest.Operation, awaited(longest)}
		c := byKey[key]
		if c == nil {
			c = &crowd{state: rank.State, wait: longest}
			byKey[key], crowds = c, append(crowds, c)
		}
		c.ranks, c.hosts = append(c.ranks, rank.Rank), append(c.hosts, rank.Host)
		c.wait.Seconds = max(c.wait.Seconds, longest.Seconds)
	}
	// Where each rank waits for a peer of its own, those that wait for nobody are the odd ones.
	slices.SortStableFunc(crowds, func(a, b *crowd) int {
		return cmp.Or(len(a.ranks)-len(b.ranks), min(len(a.wait.For), 1)-min(len(b.wait.For), 1))
	})
	left := max(len(crowds)-mostFolded, 0)
	if left > 0 { // the largest is what the others are compared with
		crowds = slices.Delete(crowds, mostFolded-1, len(crowds)-1)
	}
	rows := [][]string{{"RANKS", "HOSTS", "STATE", "TIME", "OPERATION", "WAITS FOR"}}
	for _, c := range crowds {
		_, numbers, _ := strings.Cut(textio.NameRanks(c.ranks), " ")
		slices.Sort(c.hosts)
		hosts, waited := c.hosts[0], ""
		if count := len(slices.Compact(c.hosts)); count > 1 {
			hosts = fmt.Sprint(count, " hosts")
		}
		if c.wait.Operation != "" {
			waited = (time.Duration(c.wait.Seconds) * time.Second).String()
		}
		rows = append(rows, []string{numbers, hosts, c.state, waited, c.wait.Operation, awaited(c.wait)})
	}
	if err := printTable(out, rows); err != nil || left == 0 {
		return err
	}
	_, err := fmt.Fprintf(out, "and %d more lines: --full shows every rank\n", left)
	return err
}

// awaited names the ranks that an operation waits for.
func awaited(wait agentapi.Wait) string {
	if len(wait.For) == 0 {
		return ""
	}
	return textio.NameSomeRanks(wait.For, wait.Unlisted)
}
