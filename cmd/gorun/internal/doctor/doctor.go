package doctor

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/internal/version"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// builtIn is the backend that every program holds, and that auto falls back on.
const builtIn = "shm"

// Examine probes every plugin with the given --backend-opt pairs, and prints
// the devices, the state of each backend and what --backend auto would take.
func Examine(ctx context.Context, w io.Writer, options map[string]string) error {
	reports := loader.InspectAll(ctx, loader.List(os.Getenv), loader.Query{Probe: true, Options: options})
	sets := deviceSets(reports)
	var page bytes.Buffer
	fmt.Fprintf(&page, "gorun %s, %s/%s, %s\n",
		version.Version, runtime.GOOS, runtime.GOARCH, count(runtime.NumCPU(), "CPU"))
	fmt.Fprintf(&page, "plugins are searched in %s\n\nDevices\n", searched())
	printDevices(&page, sets)
	page.WriteString("\nBackends\n")
	printBackends(&page, reports)
	fmt.Fprintf(&page, "\n--backend auto takes %s\n", autoChoice(reports, sets))
	_, err := page.WriteTo(w)
	return err
}

// deviceSets returns the devices that gorun knows by itself, and those that only a plugin can tell.
func deviceSets(reports []loader.Report) []discover.Set {
	sets := discover.All(os.LookupEnv)
	for _, r := range reports {
		d := r.Description
		if r.Err != nil || len(d.Devices) == 0 {
			continue
		}
		known := slices.IndexFunc(sets, func(s discover.Set) bool { return s.Vendor == d.Vendor })
		if known >= 0 && sets[known].Uncertain {
			sets[known].List = d.Devices
		} else if known < 0 {
			sets = append(sets, discover.Set{
				Vendor: d.Vendor, Variable: d.VisibilityVariable, List: d.Devices, Installed: len(d.Devices),
			})
		}
	}
	return sets
}

func printDevices(page *bytes.Buffer, sets []discover.Set) {
	if len(sets) == 0 {
		page.WriteString("  none\n")
	}
	table := tabwriter.NewWriter(page, 0, 0, 2, ' ', 0)
	for _, set := range sets {
		for _, device := range set.List {
			fmt.Fprintf(table, "  %s %s\t%s\n", set.Vendor, device.ID, strings.Join(details(device), "\t"))
		}
		if hidden := set.Installed - len(set.List); hidden > 0 {
			fmt.Fprintf(table, "  %s: %s hidden by %s\n", set.Vendor, count(hidden, "device"), hiders(set))
		}
	}
	_ = table.Flush() // into memory
}

func details(device backend.Device) []string {
	columns := []string{oneLine(device.Model)}
	if device.NUMANode >= 0 {
		columns = append(columns, fmt.Sprint("NUMA node ", device.NUMANode))
	}
	if device.UUID != "" && device.UUID != device.ID {
		columns = append(columns, device.UUID)
	}
	return columns
}

// hiders lists the visibility variables that are set. AMD's runtime heeds three.
func hiders(set discover.Set) string {
	names := []string{set.Variable}
	if set.Vendor == discover.AMD {
		names = []string{discover.VarROCR, discover.VarHIP, discover.VarCUDA}
	}
	var pairs []string
	for _, name := range names {
		if value, isSet := os.LookupEnv(name); isSet {
			pairs = append(pairs, name+"="+value)
		}
	}
	return cmp.Or(strings.Join(pairs, " and "), "the runtime")
}

func printBackends(page *bytes.Buffer, reports []loader.Report) {
	if !slices.ContainsFunc(reports, func(r loader.Report) bool { return r.Name == builtIn }) {
		fmt.Fprintf(page, "  %s: ready, built in (--placement plugin needs %s%[1]s)\n", builtIn, loader.Prefix)
	}
	for _, r := range reports {
		line := func(label, text string) {
			if text != "" {
				fmt.Fprintf(page, "    %-8s %s\n", label, oneLine(text))
			}
		}
		switch {
		case r.Err != nil:
			fmt.Fprintf(page, "  %s: broken\n", r.Name)
			line("reason", r.Err.Error())
			continue
		case r.Status.Ready:
			fmt.Fprintf(page, "  %s: ready\n", r.Name)
		default:
			fmt.Fprintf(page, "  %s: not usable\n", r.Name)
		}
		line("plugin", r.Path)
		for _, library := range r.Status.Libraries {
			line("library", strings.TrimSpace(library.Name+" "+library.Version)+", "+library.Path)
		}
		line("reason", r.Status.Reason)
		line("remedy", r.Status.Remedy)
		if r.Status.Ready {
			for _, option := range r.Description.Options {
				line("option", option.Name+": "+option.Help)
			}
		}
	}
}

// autoChoice follows a job with one rank a device: the planner ranks the backends
// that have devices, and the ranks take the first that opens.
func autoChoice(reports []loader.Report, sets []discover.Set) string {
	usable := slices.DeleteFunc(slices.Clone(reports), func(r loader.Report) bool {
		return r.Unusable() != nil || len(r.Description.Devices) == 0
	})
	if len(usable) > 0 {
		best := slices.MinFunc(usable, func(a, b loader.Report) int {
			return cmp.Compare(b.Description.Priority, a.Description.Priority)
		})
		return fmt.Sprintf("%s, for up to %s on this node", best.Name, count(len(best.Description.Devices), "rank"))
	}
	for _, set := range sets {
		if len(set.List) > 0 {
			return fmt.Sprintf("%s, since no backend for the %s devices is usable", builtIn, set.Vendor)
		}
	}
	return builtIn + ", since no device is visible"
}

func searched() string { return strings.Join(loader.Dirs(os.Getenv), ", ") }

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
