package jobserver

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/service"
)

// Trace writes a job's timeline in the JSON array form of the Trace Event
// Format, which Perfetto reads even if the closing bracket is missing. A rank is
// a process there, and a stream a thread. It spans the job's attempts.
type Trace struct {
	mu     sync.Mutex
	file   *os.File
	writer *bufio.Writer
	origin int64
	events int
	tracks map[int]map[string][]*track // by rank, then stream
	count  int
}

// track is one row. Perfetto drops a bar that overlaps another without nesting
// in it, so a stream whose bars overlap gets further rows.
type track struct {
	id  int
	end int64
}

type traceEvent struct {
	Name     string         `json:"name"`
	Phase    string         `json:"ph"`
	Process  int            `json:"pid"`
	Thread   int            `json:"tid"`
	Start    float64        `json:"ts"`
	Duration *float64       `json:"dur,omitempty"`
	Args     map[string]any `json:"args,omitempty"`
}

// NewTrace begins a timeline in file, which it takes over.
func NewTrace(file *os.File) *Trace {
	t := &Trace{file: file, writer: bufio.NewWriter(file), origin: time.Now().UnixNano()}
	t.tracks = map[int]map[string][]*track{}
	_ = t.writer.WriteByte('[') // the writer keeps its first error for Close
	return t
}

// Close completes the file, and returns the first error in writing it.
func (t *Trace) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, _ = t.writer.WriteString("\n]\n")
	if err := errors.Join(t.writer.Flush(), t.file.Close()); err != nil {
		return fmt.Errorf("--trace: %w", err)
	}
	return nil
}

func traceFeature(s *Server) feature {
	route := service.TypeTrace.To(func(spans service.Spans) {
		if s.config.Trace != nil && s.job.HasRank(spans.Rank) {
			s.config.Trace.add(s.job, spans.Rank, spans.Spans)
		}
	})
	return feature{routes: func(int) wire.Router { return wire.Router{route} }}
}

func (t *Trace) add(job *service.Job, rank int, list []agentapi.Span) {
	t.mu.Lock()
	defer t.mu.Unlock()
	process := rank + 1 // 0 is the kernel's idle task to Perfetto
	if t.tracks[rank] == nil {
		t.tracks[rank] = map[string][]*track{}
		t.describe("process_name", process, 0, map[string]any{"name": job.NameRank(rank, 0)})
		t.describe("process_sort_index", process, 0, map[string]any{"sort_index": rank})
	}
	for _, span := range list {
		span.End = max(span.End, span.Start)
		// One nanosecond less, or rounding could make a bar overlap the next.
		duration := float64(max(span.End-span.Start-1, 0)) / 1e3
		event := traceEvent{
			Name: span.Name, Phase: "X", Process: process, Thread: t.place(job, rank, span),
			Start: float64(max(span.Start-t.origin, 0)) / 1e3, Duration: &duration,
		}
		if span.Bytes > 0 {
			event.Args = map[string]any{"bytes": span.Bytes}
		}
		t.write(event)
	}
	_ = t.writer.Flush() // so that a killed job leaves a readable file
}

// place returns the thread ID of the first of the stream's rows that is free when span starts.
func (t *Trace) place(job *service.Job, rank int, span agentapi.Span) int {
	rows := t.tracks[rank][span.Stream]
	i := slices.IndexFunc(rows, func(row *track) bool { return row.end <= span.Start })
	if i < 0 {
		t.count++
		// Threads share their numbers with processes.
		i, rows = len(rows), append(rows, &track{id: max(job.Size(), 1<<24) + t.count})
		t.tracks[rank][span.Stream] = rows
		name := span.Stream
		if i > 0 {
			name = fmt.Sprintf("%s (%d)", name, i+1)
		}
		t.describe("thread_name", rank+1, rows[i].id, map[string]any{"name": name})
	}
	rows[i].end = span.End
	return rows[i].id
}

func (t *Trace) describe(property string, process, thread int, args map[string]any) {
	t.write(traceEvent{Name: property, Phase: "M", Process: process, Thread: thread, Args: args})
}

func (t *Trace) write(event traceEvent) {
	separator := ",\n"
	if t.events++; t.events == 1 {
		separator = "\n"
	}
	text, _ := json.Marshal(event) // it holds only strings and finite numbers
	_, _ = t.writer.WriteString(separator)
	_, _ = t.writer.Write(text)
}
