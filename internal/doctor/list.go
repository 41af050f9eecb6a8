// Package doctor describes a machine's devices and backends to the user.
package doctor

import (
	"context"
	"fmt"
	"io"
	"os"
	"text/tabwriter"

	"github.com/gorun-hpc/gorun/internal/pluginhost"
)

// List prints the installed plugins. It loads no vendor library.
func List(ctx context.Context, w io.Writer) error {
	reports := pluginhost.InspectAll(ctx, pluginhost.List(os.Getenv), pluginhost.Query{})
	if len(reports) == 0 {
		_, err := fmt.Fprintf(w, "no plugin is installed in %s\n", searched())
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tVENDOR\tDEVICES\tPRIORITY\tPATH\tSUMMARY")
	for _, r := range reports {
		d := r.Description
		switch {
		case r.Err != nil:
			fmt.Fprintf(table, "%s\t?\t?\t?\t%s\tbroken: %s\n", r.Name, r.Path, oneLine(r.Err.Error()))
		case d.Vendor == "" && len(d.Devices) == 0:
			fmt.Fprintf(table, "%s\t-\t-\t-\t%s\t%s\n", r.Name, r.Path, oneLine(d.Summary))
		default:
			fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%s\t%s\n", r.Name, d.Vendor, len(d.Devices), d.Priority, r.Path, oneLine(d.Summary))
		}
	}
	return table.Flush()
}
