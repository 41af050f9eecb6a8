package bench

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/version"
)

// Column is one field of a report's rows.
type Column struct {
	// Key names it in JSON and CSV, and Title and Unit in the table.
	Key, Title, Unit string
	Width, Decimals  int
}

// quietFor is how long a report may print nothing before it shows its progress on stderr.
const quietFor = 5 * time.Second

// Report prints rows as a table, as CSV or as JSON. Only rank 0's prints anything.
type Report struct {
	// Wrong counts the wrong elements of all rows. Any makes Finish fail.
	Wrong int

	options  Options
	columns  []Column
	out      io.Writer
	err      error
	document document
	added    atomic.Int32
	progress *time.Timer
}

// document is what --json prints.
type document struct {
	Version   string           `json:"version"`
	Operation string           `json:"operation,omitempty"`
	Ranks     int              `json:"ranks"`
	Setups    []setup          `json:"setups"`
	Results   []map[string]any `json:"results"`
}

type setup struct {
	Backend      string           `json:"backend"`
	Placement    env.Placement    `json:"placement"`
	StreamPolicy env.StreamPolicy `json:"stream_policy"`
	Memory       string           `json:"memory"`
	Note         string           `json:"note,omitempty"`
}

// NewReport starts a report that will have that many rows.
func NewReport(world *ccl.Comm, o Options, rows int, columns []Column) *Report {
	r := &Report{options: o, columns: columns, out: io.Discard,
		document: document{Version: version.Version, Operation: o.Op, Ranks: world.Size()}}
	if world.Rank() != 0 {
		return r
	}
	r.out = os.Stdout
	began := time.Now()
	r.progress = time.NewTimer(quietFor)
	go func() {
		for range r.progress.C {
			fmt.Fprintf(os.Stderr, "gorun bench: %d of %d rows after %v\n",
				r.added.Load(), rows, time.Since(began).Round(time.Second))
			r.progress.Reset(quietFor)
		}
	}()
	if o.CSV {
		r.writeCSV(func(c Column, _ int) string { return c.Key })
	}
	return r
}

func (r *Report) table() bool { return !r.options.JSON && !r.options.CSV }

func (r *Report) printf(format string, args ...any) {
	_, err := fmt.Fprintf(r.out, format, args...)
	r.err = cmp.Or(r.err, err)
}

// Describe says what the following rows run on.
func (r *Report) Describe(world *ccl.Comm) {
	s := world.Setup()
	d := setup{Backend: s.Backend.Name, Placement: s.Placement, StreamPolicy: s.StreamPolicy, Memory: "the shared heap"}
	switch place, _ := env.Read(os.Getenv); { // Init has read it too
	case r.options.Memory == "slice":
		d.Memory = "ordinary slices"
	case r.options.Memory == "alloc" && s.Backend.DeviceMemory && s.Device >= 0:
		d.Memory = cmp.Or(s.Backend.Devices[s.Device].Model, "the device")
		if place.LocalSize > len(s.Backend.Devices) {
			d.Note = "ranks share a device, so this says nothing of the links between devices"
			if d.Backend == "nccl" {
				d.Note += "; NCCL runs over sockets here"
			}
		}
	}
	r.document.Setups = append(r.document.Setups, d)
	if !r.table() {
		return
	}
	r.printf("# %s on %d ranks, backend %s (%s placement, %s policy), in %s\n",
		cmp.Or(r.options.Op, "overlap"), world.Size(), d.Backend, d.Placement, d.StreamPolicy, d.Memory)
	if d.Note != "" {
		r.printf("# %s\n", d.Note)
	}
	r.writeLine("#", func(c Column, _ int) string { return c.Title })
	r.writeLine("#", func(c Column, _ int) string { return c.Unit })
}

// Add takes a value for each column: an int, a float64, a string, or nil where none applies.
func (r *Report) Add(values ...any) {
	r.added.Add(1)
	text := func(absent string, decimals, i int) string {
		switch value := values[i].(type) {
		case nil:
			return absent
		case float64:
			return strconv.FormatFloat(value, 'f', decimals, 64)
		}
		return fmt.Sprint(values[i])
	}
	switch {
	case r.options.CSV:
		r.writeCSV(func(c Column, i int) string { return text("", c.Decimals+2, i) })
	case r.options.JSON:
		row := map[string]any{}
		for i, c := range r.columns {
			row[c.Key] = values[i]
		}
		r.document.Results = append(r.document.Results, row)
	default:
		r.writeLine(" ", func(c Column, i int) string { return text("N/A", c.Decimals, i) })
		if r.progress != nil {
			r.progress.Reset(quietFor)
		}
	}
}

func (r *Report) writeLine(line string, cell func(Column, int) string) {
	for i, c := range r.columns {
		line += fmt.Sprintf(" %*s", c.Width, cell(c, i))
	}
	r.printf("%s\n", line)
}

func (r *Report) writeCSV(cell func(Column, int) string) {
	var record []string
	for i, c := range r.columns {
		record = append(record, cell(c, i))
	}
	r.err = cmp.Or(r.err, csv.NewWriter(r.out).WriteAll([][]string{record}))
}

// Finish ends the report. On rank 0 it fails if any element was wrong.
func (r *Report) Finish() error {
	if r.progress == nil {
		return nil
	}
	r.progress.Stop()
	if r.options.JSON {
		encoder := json.NewEncoder(r.out)
		encoder.SetIndent("", "  ")
		r.err = cmp.Or(r.err, encoder.Encode(r.document))
	}
	if r.Wrong > 0 {
		return fmt.Errorf("%d elements were wrong: do not trust this backend on this machine", r.Wrong)
	}
	return r.err
}
