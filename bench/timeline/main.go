// Timeline draws the last two steps of examples/fsdp, in program order and
// scheduled, from the job's --trace file, as SVG on standard output.
package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"html"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
)

// event is one entry of the trace. Times are in microseconds.
type event struct {
	Name     string
	Phase    string  `json:"ph"`
	Process  int     `json:"pid"`
	Thread   int     `json:"tid"`
	Start    float64 `json:"ts"`
	Duration float64 `json:"dur"`
	Args     struct{ Name string }
}

// step holds the bars of each track.
type step map[string][]event

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: timeline TRACE.json > PICTURE.svg")
	}
	data, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var events []event
	if err := json.Unmarshal(data, &events); err != nil {
		log.Fatalf("%s is not a trace from gorun --trace: %v", os.Args[1], err)
	}
	steps := splitAtBarriers(events)
	if len(steps) < 2 {
		log.Fatalf("%s holds fewer than two steps: trace examples/fsdp", os.Args[1])
	}
	fmt.Print(draw(steps[len(steps)-2:], []string{"Program order", "Scheduled"}))
}

func splitAtBarriers(events []event) []step {
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.Start, b.Start) })
	ranks, streams, barriers := map[int]string{}, map[int]string{}, map[int]int{}
	var steps []step
	for _, e := range events {
		switch {
		case e.Name == "process_name":
			ranks[e.Process], _, _ = strings.Cut(e.Args.Name, " (")
		case e.Name == "thread_name":
			streams[e.Thread] = e.Args.Name
		case e.Name == "barrier":
			if barriers[e.Process]++; barriers[e.Process] > len(steps) {
				steps = append(steps, step{})
			}
		case e.Phase == "X" && barriers[e.Process] > 0:
			track, s := ranks[e.Process]+", "+streams[e.Thread], steps[barriers[e.Process]-1]
			s[track] = append(s[track], e)
		}
	}
	return steps
}

func (s step) span() (start, length float64) {
	all := slices.Concat(slices.Collect(maps.Values(s))...)
	start = slices.MinFunc(all, func(a, b event) int { return cmp.Compare(a.Start, b.Start) }).Start
	for _, e := range all {
		length = max(length, e.Start+e.Duration-start)
	}
	return start, length
}

var colors = map[string]string{"allgather": "#0072b2", "reducescatter": "#009e73", "compute": "#e69f00"}

func draw(steps []step, titles []string) string {
	const left, width, row = 130.0, 740.0, 22
	var longest float64
	for _, s := range steps {
		_, length := s.span()
		longest = max(longest, length)
	}
	var body strings.Builder
	y := 0
	for i, s := range steps {
		start, length := s.span()
		y += row
		fmt.Fprintf(&body, "<text x='10' y='%d' font-weight='bold'>%s: %.1f ms</text>\n", y, titles[i], length/1000)
		y += row / 2
		for _, track := range slices.Sorted(maps.Keys(s)) {
			fmt.Fprintf(&body, "<text x='10' y='%d'>%s</text>\n", y+14, html.EscapeString(track))
			for _, e := range s[track] {
				fmt.Fprintf(&body, "<rect x='%.1f' y='%d' width='%.1f' height='%d' fill='%s' stroke='white' "+
					"stroke-width='.5'><title>%s</title></rect>\n",
					left+(e.Start-start)/longest*width, y, e.Duration/longest*width, row-3,
					cmp.Or(colors[e.Name], colors["compute"]), html.EscapeString(e.Name))
			}
			y += row
		}
	}
	for i, name := range slices.Sorted(maps.Keys(colors)) {
		x := left + 130*float64(i)
		fmt.Fprintf(&body, "<rect x='%.0f' y='%d' width='12' height='12' fill='%s'/><text x='%.0f' y='%d'>%s</text>\n",
			x, y+10, colors[name], x+18, y+21, name)
	}
	return fmt.Sprintf("<svg xmlns='http://www.w3.org/2000/svg' width='%.0f' height='%d' "+
		"font-family='sans-serif' font-size='13'>\n"+
		"<rect width='100%%' height='100%%' fill='white'/>\n%s</svg>\n", left+width+10, y+34, body.String())
}
