package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/place"
	"github.com/gorun-hpc/gorun/launcher/internal/textfile"
	"github.com/gorun-hpc/gorun/launcher/job"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// NeedsSuffix ends the name of the file in which a plugin may list, beside itself, what it needs.
const NeedsSuffix = ".needs"

// mayServe reports whether a plugin is worth starting: it lists no needs, or one of them is met.
// Each is the vendor of a visible device, or a pattern such as /dev/acme* that matches a file.
func mayServe(plugin loader.Plugin, visible []discover.Set) bool {
	lines, err := textfile.Lines(plugin.Path+NeedsSuffix, 1<<20)
	return err != nil || slices.ContainsFunc(strings.Fields(strings.Join(lines, " ")), func(need string) bool {
		if files, _ := filepath.Glob(need); filepath.IsAbs(need) { // a bad pattern matches nothing
			return files != nil
		}
		return slices.ContainsFunc(visible, func(set discover.Set) bool { return strings.EqualFold(set.Vendor, need) })
	})
}

// surveyBackends finds the node's devices, and the backends that could drive them.
func surveyBackends(ctx context.Context, spec *job.Spec, environ job.Strings, s *jobplan.Survey) error {
	visible := slices.DeleteFunc(discover.All(environ.LookupEnv), func(set discover.Set) bool {
		return len(set.List) == 0
	})
	if len(visible) > 0 {
		s.Devices = devicesOf(visible[0].Vendor, visible[0].Variable, visible[0].List)
	}
	if spec.Collectives.Backend == job.BackendAuto {
		describePlugins(ctx, visible, environ, s)
	} else if err := probePlugin(ctx, &spec.Collectives, environ, s); err != nil {
		return err
	}
	if len(s.Backends) > 0 && len(s.Backends[0].Devices.List) > 0 {
		s.Devices = s.Backends[0].Devices
	} else if spec.Collectives.Backend != job.BackendAuto && uncertain(visible) { // only a plugin can ask the runtime
		var asked jobplan.Survey
		if describePlugins(ctx, visible, environ, &asked); len(asked.Backends) > 0 {
			s.Devices = asked.Backends[0].Devices
		}
	}
	return nil
}

func uncertain(visible []discover.Set) bool {
	return slices.ContainsFunc(visible, func(set discover.Set) bool { return set.Uncertain })
}

// describePlugins lists the backends with devices, best first.
// It has them load the vendor's libraries only where the node's files leave the devices uncertain.
func describePlugins(ctx context.Context, visible []discover.Set, environ job.Strings, s *jobplan.Survey) {
	plugins := slices.DeleteFunc(loader.List(environ.Getenv), func(p loader.Plugin) bool {
		return !mayServe(p, visible)
	})
	query := loader.Query{Environ: environ, Probe: uncertain(visible)}
	for _, report := range loader.InspectAll(ctx, plugins, query) {
		if report.Err != nil {
			s.Notes = append(s.Notes, fmt.Sprintf("--backend auto leaves out %s: %v", report.Name, report.Err))
		} else if len(report.Description.Devices) > 0 {
			s.Backends = append(s.Backends, backendOf(report.Name, &report.Description))
		}
	}
	slices.SortStableFunc(s.Backends, func(a, b jobplan.Backend) int { return cmp.Compare(b.Priority, a.Priority) })
}

// probePlugin has the backend that --backend names load its libraries.
func probePlugin(ctx context.Context, c *job.Collectives, environ job.Strings, s *jobplan.Survey) error {
	if c.Backend == place.HostBackend && c.Placement != env.PlacementPlugin {
		return checkOptions(c, nil)
	}
	path, err := loader.Find(c.Backend, environ.Getenv)
	switch {
	case errors.Is(err, loader.ErrNotFound) && c.Placement == env.PlacementRank:
		return nil
	case errors.Is(err, loader.ErrNotFound) && c.Placement == env.PlacementAuto:
		return job.Usagef("--backend: %w; if the program links this backend, add --placement rank", err)
	case err != nil:
		return job.Usagef("--backend: %w", err)
	}
	report, _ := loader.Inspect(ctx, path, loader.Query{Environ: environ, Probe: true, Options: c.Options})
	if err := report.Unusable(); err != nil {
		return err
	}
	s.Backends = []jobplan.Backend{backendOf(c.Backend, &report.Description)}
	return checkOptions(c, report.Description.Options)
}

// checkOptions refuses a key that the named backend does not declare. A key such
// as other.size is another backend's, and passes, so that one script serves several.
func checkOptions(c *job.Collectives, declared []backend.Option) error {
	var names []string
	for _, option := range declared {
		names = append(names, option.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Options)) {
		if owner, _, prefixed := strings.Cut(name, "."); !slices.Contains(names, name) &&
			(!prefixed || owner == c.Backend) {
			return job.Usagef("--backend-opt %s: backend %s has no such option; it takes %s", name, c.Backend,
				cmp.Or(strings.Join(names, ", "), "none"))
		}
	}
	return nil
}

func backendOf(name string, d *backend.Description) jobplan.Backend {
	return jobplan.Backend{
		Name: name, Priority: d.Priority, SingleNode: d.SingleNode, SharesDevices: d.SharesDevices,
		Devices: devicesOf(d.Vendor, d.VisibilityVariable, d.Devices),
	}
}

func devicesOf(vendor, variable string, list []backend.Device) jobplan.Devices {
	found := jobplan.Devices{Vendor: vendor, Variable: variable}
	for _, device := range list {
		found.List = append(found.List, jobplan.Device{ID: device.ID, Model: device.Model, NUMANode: device.NUMANode})
	}
	return found
}
