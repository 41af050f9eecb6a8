package main

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
)

// results is the file of -json.
type results struct {
	CPUs  int          `json:"cpus"`
	Cases []caseResult `json:"cases"`
}

type caseResult struct {
	Name string `json:"name"`
	// Series has gorun first.
	Series []series `json:"launchers"`
	// Summary sets gorun's figure beside its target. It is empty if no peer to compare with has run.
	Summary string `json:"verdict,omitempty"`
	Met     bool   `json:"target_met"`
}

// series is one launcher's runs of one case.
type series struct {
	Launcher string `json:"launcher"`
	// Seconds ascend.
	Seconds []float64 `json:"seconds"`
	Median  float64   `json:"median_seconds"`
	// Torn and Memory are the worst of any run.
	Torn     int      `json:"torn_lines"`
	Memory   int64    `json:"launcher_memory_bytes,omitempty"`
	Failures []string `json:"failures,omitempty"`
}

func (s *series) add(measured sample) {
	s.Seconds = append(s.Seconds, measured.elapsed.Seconds())
	slices.Sort(s.Seconds)
	s.Median = (s.Seconds[(len(s.Seconds)-1)/2] + s.Seconds[len(s.Seconds)/2]) / 2
	s.Torn, s.Memory = max(s.Torn, measured.torn), max(s.Memory, measured.memory)
}

func (c *caseResult) judge(t target) {
	own := c.Series[0].Median
	if t.against == "" {
		c.Met = own <= t.limit
		c.Summary = fmt.Sprintf("gorun takes %s ms; the target is %s ms", milliseconds(own), milliseconds(t.limit))
		return
	}
	var best *series
	against := regexp.MustCompile(t.against)
	for i, s := range c.Series {
		if len(s.Seconds) > 0 && against.MatchString(s.Launcher) && (best == nil || s.Median < best.Median) {
			best = &c.Series[i]
		}
	}
	if best != nil {
		c.Met = own/best.Median <= t.limit
		c.Summary = fmt.Sprintf("gorun takes %.2fx the time of %s; the target is %gx",
			own/best.Median, best.Launcher, t.limit)
	}
}

func (r results) print(out io.Writer) {
	for _, c := range r.Cases {
		output := slices.ContainsFunc(c.Series, func(s series) bool { return s.Memory > 0 })
		head, rule := "| launcher | median, ms | least to most | runs |", "|---|--:|--:|---|"
		if output {
			head, rule = head+" torn lines | own memory, MiB |", rule+"--:|--:|"
		}
		fmt.Fprintf(out, "### %s (%d CPUs)\n\n%s\n%s\n", c.Name, r.CPUs, head, rule)
		for _, s := range c.Series {
			median, spread, runs := "", "", strconv.Itoa(len(s.Seconds))
			if len(s.Seconds) > 0 {
				median = milliseconds(s.Median)
				spread = milliseconds(s.Seconds[0]) + " to " + milliseconds(s.Seconds[len(s.Seconds)-1])
			}
			if len(s.Failures) > 0 {
				runs += fmt.Sprintf(", and %d failed (%s)", len(s.Failures), s.Failures[0])
			}
			fmt.Fprintf(out, "| %s | %s | %s | %s |", s.Launcher, median, spread, runs)
			if output {
				fmt.Fprintf(out, " %d | %d |", s.Torn, s.Memory>>20)
			}
			fmt.Fprintln(out)
		}
		if c.Summary != "" {
			fmt.Fprintf(out, "\n%s: %s.\n", c.Summary, map[bool]string{true: "met", false: "missed"}[c.Met])
		}
		fmt.Fprintln(out)
	}
}

func milliseconds(seconds float64) string {
	if seconds < 0.1 {
		return fmt.Sprintf("%.1f", seconds*1000)
	}
	return fmt.Sprintf("%.0f", seconds*1000)
}
