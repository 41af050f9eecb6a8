package output

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
)

func recordingMerger(terminal bool) (*merger, *bytes.Buffer) {
	var out bytes.Buffer
	return &merger{terminal: terminal, write: func(data []byte, _ string) { out.Write(data) }}, &out
}

// Two mergers in a row stand for agents and their coordinator.
func TestLinesSurviveAnyCuts(t *testing.T) {
	const nodes, ranks, lines = 3, 4, 300
	line := func(rank, number int) string {
		return fmt.Sprintf("%d %s\n", number, strings.Repeat("x", (rank+1)*number))
	}
	console, out := recordingMerger(false)
	var writers sync.WaitGroup
	for node := range nodes {
		upstream := &source{merger: console}
		agent := &merger{write: func(data []byte, _ string) { upstream.feed(data) }}
		for rank := node * ranks; rank < (node+1)*ranks; rank++ {
			writers.Go(func() {
				var text []byte
				for number := range lines {
					text = append(text, line(rank, number)...)
				}
				s := &source{merger: agent, tag: fmt.Sprintf("[%d] ", rank)}
				random := rand.New(rand.NewPCG(1, uint64(rank)))
				for len(text) > 0 {
					size := min(len(text), 1+random.IntN(1<<random.IntN(14)))
					s.feed(text[:size])
					text = text[size:]
				}
				s.flush()
			})
		}
	}
	writers.Wait()
	next, total := map[int]int{}, 0
	for got := range strings.Lines(out.String()) {
		var rank int
		_, err := fmt.Sscanf(got, "[%d]", &rank)
		if err != nil || got != fmt.Sprintf("[%d] %s", rank, line(rank, next[rank])) {
			t.Fatalf("line %d of rank %d is %q", next[rank], rank, got)
		}
		next[rank]++
		total++
	}
	if total != nodes*ranks*lines {
		t.Errorf("%d lines, want %d", total, nodes*ranks*lines)
	}
}

func TestBreakingIn(t *testing.T) {
	for _, c := range []struct {
		name             string
		terminal, tagged bool
		// Sources a and b take turns.
		writes []string
		want   string
	}{
		{"a bar gives way", false, true, []string{"\r1%", "line\n", "\r2%\n"}, "a:\r1%\nb:line\na:\r2%\n"},
		{"untagged output gains nothing", false, false, []string{"\r1%", "line\n", "\r2%\n"}, "\r1%line\n\r2%\n"},
		{"a terminal gets a new line", true, false, []string{"\r1%", "line\n"}, "\r1%\nline\n"},
		{"bars share a terminal's line", true, false, []string{"1%\r", "2%\r"}, "1%\r\r2%\r"},
		{"a second prompt waits", false, true, []string{"one? ", "two? ", "1\n", "2\n"}, "a:one? 1\nb:two? 2\n"},
		{"CR LF is one line's end", true, true, []string{"x\r\ny\r", "", "\n"}, "a:x\r\na:y\r\n"},
	} {
		m, out := recordingMerger(c.terminal)
		sources := []*source{{merger: m}, {merger: m}}
		if c.tagged {
			sources[0].tag, sources[1].tag = "a:", "b:"
		}
		for i, text := range c.writes {
			sources[i%2].feed([]byte(text))
		}
		for _, s := range sources {
			s.flush()
		}
		if out.String() != c.want {
			t.Errorf("%s: got %q, want %q", c.name, out, c.want)
		}
	}
}

func TestPromptAfterABurstIsShown(t *testing.T) {
	m, out := recordingMerger(false)
	s := &source{merger: m, buffered: true}
	s.feed(bytes.Repeat([]byte("line\n"), maxHeld))
	s.feed([]byte("go on? "))
	if !strings.HasSuffix(out.String(), "line\ngo on? ") {
		t.Error("the prompt is held back")
	}
}

func TestFeedsKeepTheTagOfABrokenLine(t *testing.T) {
	m, out := recordingMerger(false)
	console := &Console{mergers: [channels]*merger{m, m}}
	a, b := console.NewFeed(nil), console.NewFeed(nil)
	for _, step := range []struct {
		feed      *Feed
		text, tag string
	}{{a, "[0] \r1%", "[0] "}, {b, "[1] line\n", ""}, {a, "\r2%\n", ""}} {
		step.feed.Put(Chunk{Data: []byte(step.text), OpenTag: step.tag})
		<-step.feed.chunks[Stdout].Idle()
	}
	if want := "[0] \r1%\n[1] line\n[0] \r2%\n"; out.String() != want {
		t.Errorf("got %q, want %q", out, want)
	}
}
