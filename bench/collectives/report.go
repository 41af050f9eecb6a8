package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// report is all that a run found. It is also the JSON output.
type report struct {
	Machine string   `json:"machine"`
	Absent  []string `json:"absent_peers"`
	Tables  []table  `json:"tables"`
}

// target holds the ratios to reach. Zero asks for nothing.
type target struct {
	// Each applies to every size.
	Each float64 `json:"each,omitzero"`
	Mean float64 `json:"geometric_mean,omitzero"`
}

type table struct {
	Title  string `json:"title"`
	Rows   []row  `json:"rows"`
	Target target `json:"target"`
	// Least is the smallest ratio. It and Mean are 0 without a peer.
	Least float64 `json:"least_ratio"`
	Mean  float64 `json:"geometric_mean_ratio"`
	Met   bool    `json:"met"`
}

type row struct {
	Bytes int      `json:"bytes"`
	Gorun timing   `json:"gorun"`
	Peers []timing `json:"peers"`
	// Ratio is the least, among the peers' programs, of medianRatio.
	Ratio float64 `json:"ratio"`
}

// timing sums up the turns, in microseconds a call.
type timing struct {
	Library string `json:"library"`
	// Program names the library's settings that were fastest.
	Program string  `json:"program"`
	Median  float64 `json:"median_us"`
	Lower   float64 `json:"lower_quartile_us"`
	Upper   float64 `json:"upper_quartile_us"`
	Turns   int     `json:"turns"`
}

func median(sorted []float64) float64 { return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2 }

func summarise(p program, turns []float64) timing {
	sorted := slices.Sorted(slices.Values(turns))
	n := len(sorted)
	return timing{cmp.Or(p.peer, p.name), p.name, median(sorted), sorted[n/4], sorted[n-1-n/4], n}
}

// medianRatio compares a peer with gorun round by round. Their two medians could come from different states of a
// machine whose cores move.
func medianRatio(peer, own []float64) float64 {
	ratios := make([]float64, len(own))
	for round := range ratios {
		ratios[round] = peer[round] / own[round]
	}
	slices.Sort(ratios)
	return median(ratios)
}

func (c comparison) tabulate(s suite, sizes []int, times samples) table {
	t := table{Title: c.title, Target: c.target}
	var logs float64
	for _, size := range sizes {
		own := s.programs[0]
		ownTurns := times[sampleKey{own.name, caseName(c.operation, size)}]
		r := row{Bytes: size, Gorun: summarise(own, ownTurns)}
		for _, p := range s.programs[1:] {
			if !strings.HasPrefix(p.peer, c.peers) {
				continue
			}
			turns := times[sampleKey{p.name, caseName(c.peerOperation(), size)}]
			if ratio := medianRatio(turns, ownTurns); r.Ratio == 0 || ratio < r.Ratio {
				r.Ratio = ratio
			}
			result := summarise(p, turns)
			if last := len(r.Peers) - 1; last < 0 || r.Peers[last].Library != p.peer {
				r.Peers = append(r.Peers, result)
			} else if result.Median < r.Peers[last].Median {
				r.Peers[last] = result
			}
		}
		logs += math.Log(r.Ratio)
		if t.Least == 0 || r.Ratio < t.Least {
			t.Least = r.Ratio
		}
		t.Rows = append(t.Rows, r)
	}
	t.Mean = math.Exp(logs / float64(len(sizes)))
	t.Met = t.Mean > 0 && t.Least >= c.target.Each && t.Mean >= c.target.Mean
	return t
}

func (r report) markdown() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s. Microseconds a call: the median of the turns ± half their interquartile range. "+
		"A ratio is the fastest peer's time over gorun's, as the median over the rounds.\n", r.Machine)
	if len(r.Absent) > 0 {
		fmt.Fprintf(&out, "\nNot installed, so left out: %s.\n", strings.Join(r.Absent, ", "))
	}
	for _, t := range r.Tables {
		fmt.Fprintf(&out, "\n### %s\n\n| size | gorun |", t.Title)
		for _, peer := range t.Rows[0].Peers {
			fmt.Fprintf(&out, " %s |", peer.Library)
		}
		fmt.Fprintf(&out, " ratio |\n|%s\n", strings.Repeat("--:|", len(t.Rows[0].Peers)+3))
		for _, row := range t.Rows {
			fmt.Fprintf(&out, "| %s | %v |", sizeText(row.Bytes), row.Gorun)
			for _, peer := range row.Peers {
				fmt.Fprintf(&out, " %v |", peer)
			}
			fmt.Fprintf(&out, " %s |\n", ratioText(row.Ratio))
		}
	}
	out.WriteString("\n### Targets\n\n| comparison | least ratio | geometric mean | target | met |\n" +
		"|---|--:|--:|---|---|\n")
	for _, t := range r.Tables {
		fmt.Fprintf(&out, "| %s | %s | %s | %v | %s |\n",
			t.Title, ratioText(t.Least), ratioText(t.Mean), t.Target, map[bool]string{true: "yes", false: "no"}[t.Met])
	}
	return out.String()
}

func (t timing) String() string {
	decimals := max(2-int(math.Floor(math.Log10(t.Median))), 0)
	return fmt.Sprintf("%.*f ±%.0f%%", decimals, t.Median, 50*(t.Upper-t.Lower)/t.Median)
}

func (t target) String() string {
	var parts []string
	if t.Each > 0 {
		parts = append(parts, fmt.Sprintf("%g at each size", t.Each))
	}
	if t.Mean > 0 {
		parts = append(parts, fmt.Sprintf("%g in the mean", t.Mean))
	}
	return strings.Join(parts, ", ")
}

func ratioText(ratio float64) string {
	if ratio == 0 {
		return "none"
	}
	return fmt.Sprintf("%.2f", ratio)
}

func sizeText(size int) string {
	units := []string{"B", "KiB", "MiB", "GiB"}
	for size%1024 == 0 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%d %s", size, units[0])
}

func describeMachine() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // the architecture will do
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); match != nil {
		model = string(match[1])
	}
	return fmt.Sprintf("%s, %d CPUs", model, runtime.NumCPU())
}
