package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/launcher/job"
	"github.com/gorun-hpc/gorun/plugins/backend"
	"github.com/gorun-hpc/gorun/plugins/backendtest/conformance"
)

// checkMessage is a line of the standard output of plugin check's job.
type checkMessage struct {
	Ranks  int
	Result conformance.Result
}

// checkOutcome reads those lines, and prints the table or, as itself, the JSON.
type checkOutcome struct {
	Plugin    string           `json:"plugin"`
	Backend   string           `json:"backend"`
	Ranks     int              `json:"ranks"`
	Libraries []checkedLibrary `json:"libraries"`
	conformance.Table
	// Error says why the job ended before its checks did.
	Error string `json:"error,omitempty"`

	devices []backend.Device
	asJSON  bool
	partial []byte
}

type checkedLibrary struct {
	Name    string `json:"name"`
	Path    string `json:"path"`
	Version string `json:"version"`
}

func newCheckOutcome(path string, report loader.Report, asJSON bool) *checkOutcome {
	o := &checkOutcome{Plugin: path, Backend: report.Name, Libraries: []checkedLibrary{}, asJSON: asJSON}
	o.Results, o.Output = []conformance.Result{}, os.Stdout
	if asJSON {
		o.Output = io.Discard
	}
	if report.Status.Ready { // it was probed, so the ranks run here
		o.devices = report.Description.Devices
	}
	for _, library := range report.Status.Libraries {
		o.Libraries = append(o.Libraries, checkedLibrary(library))
	}
	return o
}

func (o *checkOutcome) Write(data []byte) (int, error) {
	o.partial = append(o.partial, data...)
	for {
		line, rest, whole := bytes.Cut(o.partial, []byte("\n"))
		if !whole {
			return len(data), nil
		}
		o.partial = rest
		var message checkMessage
		if json.Unmarshal(line, &message) != nil || message.Ranks == 0 {
			fmt.Fprintf(os.Stderr, "%s\n", line)
			continue
		}
		if o.Ranks == 0 {
			o.Ranks = message.Ranks
			o.printHeading()
		}
		o.Add(message.Result)
	}
}

func (o *checkOutcome) printHeading() {
	heading := fmt.Sprintf("%s, -np %d", o.Plugin, o.Ranks)
	if len(o.devices) > 0 {
		heading += fmt.Sprintf(", %d x %s", len(o.devices), o.devices[0].Model)
	}
	for _, library := range o.Libraries {
		heading += fmt.Sprintf("\n%s, %s", strings.TrimSpace(library.Name+" "+library.Version), library.Path)
	}
	fmt.Fprintln(o.Output, heading)
}

// end takes the job's error, and returns the verdict of the checks.
func (o *checkOutcome) end(failure error) error {
	if failure != nil {
		o.Error = failure.Error()
	} else {
		o.End()
	}
	if o.asJSON {
		if err := printJSON(os.Stdout, o); err != nil {
			return err
		}
	}
	if o.Failed > 0 || o.Passed == 0 {
		return job.Exit(1)
	}
	return nil
}
