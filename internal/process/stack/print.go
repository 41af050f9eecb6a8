package stack

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/gorun-hpc/gorun/internal/textio"
)

// String gives a frame as "step at train.py:12", or as "MPI_Barrier in libmpi.so.40" if it has no line.
func (f Frame) String() string {
	name := cmp.Or(f.Function, fmt.Sprintf("%#x", f.Address))
	switch {
	case f.Line > 0 && f.File != "":
		file := f.File
		if _, within, installed := strings.Cut(file, "-packages/"); installed {
			file = within
		} else if at := strings.LastIndex(file, "/python3"); at >= 0 && isStandardPython(file) {
			file = file[at+1:]
		}
		name += " at " + file + ":" + strconv.Itoa(f.Line)
	case f.Module != "":
		name += " in " + path.Base(f.Module)
	}
	return printable(name)
}

// printable keeps a name from breaking the layout or steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// What fits a screen: entries with frames, their frames in all, and further entries of one line each.
const (
	screenEntries = 6
	screenFrames  = 24
	screenLines   = 8
)

// Format returns merged stacks as text of about one screen, or with full every frame of every group.
// An arrow marks each group's place.
func Format(groups []Group, full bool) string {
	var text strings.Builder
	if full {
		for _, g := range groups {
			var all []int
			for i := range g.Stack.Frames {
				all = append(all, i)
			}
			g.format(&text, all)
		}
		return strings.TrimSuffix(text.String(), "\n")
	}
	// The largest group of ranks is what the odd ones are compared with, so it is never left out.
	largest := 0
	for i, g := range groups {
		if g.Stack.Role == Main && g.Count > groups[largest].Count {
			largest = i
		}
	}
	var rest []Group
	for i, g := range groups {
		if i < screenEntries-1 || i == max(largest, screenEntries-1) {
			g.format(&text, g.Stack.telling(screenFrames/max(min(len(groups), screenEntries), 2)))
		} else {
			rest = append(rest, g)
		}
	}
	if len(rest) == 0 {
		return strings.TrimSuffix(text.String(), "\n")
	}
	for _, g := range rest[:min(len(rest), screenLines)] {
		text.WriteString(g.heading())
		if frames := g.Stack.Frames; len(frames) > 0 {
			fmt.Fprint(&text, ", ", frames[max(g.Stack.place(), 0)])
		}
		text.WriteString("\n")
	}
	if len(rest) > screenLines {
		fmt.Fprintf(&text, "and %s\n", plural(len(rest)-screenLines, "more place"))
	}
	return text.String()
}

func (g Group) heading() string {
	s := g.Stack
	who := textio.NameRanks(g.Ranks)
	noun := "thread"
	if s.Goroutine != 0 {
		noun = "goroutine"
	}
	switch {
	case s.Role == Thread:
		who = plural(g.Count, noun) + " of " + who
	case s.Role == Child && (s.Thread == s.PID || s.Goroutine == 1):
		who = plural(g.Count, "subprocess") + " of " + who
	case s.Role == Child:
		who = plural(g.Count, noun) + " in subprocesses of " + who
	}
	if g.Count == 1 && s.Name != "" {
		who += fmt.Sprintf(" (%s, pid %d)", printable(s.Name), s.PID)
	}
	doing := string(s.State)
	if where := cmp.Or(g.Collective, s.Syscall); where != "" {
		doing += " in " + where
	}
	if g.Collective != "" && !s.held() {
		doing = "in " + g.Collective
	}
	if s.Wchan != "" && (s.State == Uninterruptible || len(s.Frames) == 0) {
		doing += " (kernel: " + s.Wchan + ")"
	}
	if g.Odd {
		doing += "   <== differs"
	}
	return who + ": " + doing
}

// format writes the group with the frames that have the given indices.
func (g Group) format(text *strings.Builder, shown []int) {
	s := g.Stack
	fmt.Fprintln(text, g.heading())
	if s.Problem != "" && s.State != Exited {
		fmt.Fprintf(text, "    %s\n", s.Problem)
	}
	place := s.place()
	for n, i := range shown {
		mark, next := "   ", len(s.Frames)
		if i == place {
			mark = " ->"
		}
		if n+1 < len(shown) {
			next = shown[n+1]
		}
		fmt.Fprint(text, mark, " ", s.Frames[i])
		if next > i+1 {
			fmt.Fprintf(text, "  (+%s)", plural(next-i-1, "caller"))
		}
		text.WriteString("\n")
	}
	if s.Truncated {
		text.WriteString("    (its callers could not be found)\n")
	}
	for _, wrapper := range slices.Backward(s.Wrappers) {
		if wrapper.Place != nil {
			fmt.Fprintf(text, "    started by %s\n", wrapper.Place)
		}
	}
	text.WriteString("\n")
}

// telling returns the indices, in order, of at most limit frames that tell the most.
func (s Stack) telling(limit int) []int {
	place := s.place()
	call, _ := s.collective()
	innermost := max(slices.IndexFunc(s.Frames, func(f Frame) bool { return f.Function != "" }), 0)
	worth := func(i int) int {
		f := s.Frames[i]
		return slices.Index([]bool{
			i == innermost || i == place || i == call,
			i > call && isUsers(f),
			i > call && f.Language == Python,
			i > call && (i < place || place < 0) && f.Function != "" && !f.Interpreter,
			true,
		}, true)
	}
	const noise = 4
	var indices []int
	for i := range s.Frames {
		if worth(i) < noise {
			indices = append(indices, i)
		}
	}
	slices.SortStableFunc(indices, func(a, b int) int { return worth(a) - worth(b) })
	indices = indices[:min(len(indices), limit)]
	slices.Sort(indices)
	return indices
}

func plural(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	if strings.HasSuffix(noun, "s") {
		noun += "e"
	}
	return strconv.Itoa(count) + " " + noun + "s"
}
