// Package doctor describes a machine's devices and backends to the user.
package doctor

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// List prints the installed plugins. It loads no vendor library.
func List(ctx context.Context, w io.Writer) error {
	reports := loader.InspectAll(ctx, loader.List(os.Getenv), loader.Query{})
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
			fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%s\t%s\n",
				r.Name, d.Vendor, len(d.Devices), d.Priority, r.Path, oneLine(d.Summary))
		}
	}
	return table.Flush()
}

// Show prints all that one plugin declares.
func Show(ctx context.Context, w io.Writer, path string) error {
	r, err := loader.Inspect(ctx, path, loader.Query{})
	if err != nil {
		return err
	}
	d := r.Description
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "name\t%s\npath\t%s\nsummary\t%s\n", d.Name, path, oneLine(d.Summary))
	if d.Vendor != "" {
		fmt.Fprintf(table, "devices\t%d of vendor %s, chosen by %s\npriority\t%d\n",
			len(d.Devices), d.Vendor, d.VisibilityVariable, d.Priority)
	}
	fmt.Fprintf(table, "traits\t%s\n", strings.Join(traits(d), ", "))
	for _, option := range d.Options {
		fmt.Fprintf(table, "option\t%s: %s\n", option.Name, oneLine(option.Help))
	}
	var plain []string
	for _, c := range d.Capabilities {
		if c.Kind.Reduces() {
			fmt.Fprintf(table, "%v\t%s of %s\n",
				c.Kind, listOrAll(c.Reductions, "every reduction"), listOrAll(c.Types, "every type"))
		} else {
			plain = append(plain, c.Kind.String())
		}
	}
	fmt.Fprintf(table, "operations\t%s\n", strings.Join(plain, ", "))
	return table.Flush()
}

func traits(d backend.Description) []string {
	var names []string
	add := func(has bool, name string) {
		if has {
			names = append(names, name)
		}
	}
	add(d.DeviceMemory, "device memory")
	add(d.HostMemory, "host memory")
	add(d.Synchronous, "synchronous")
	add(d.Ordered, "one order of communication")
	add(d.SingleNode, "one node")
	add(d.SharesDevices, "shares devices")
	return names
}

func listOrAll[T fmt.Stringer](list []T, all string) string {
	if list == nil {
		return all
	}
	names := make([]string, len(list))
	for i, item := range list {
		names[i] = item.String()
	}
	return strings.Join(names, ", ")
}
