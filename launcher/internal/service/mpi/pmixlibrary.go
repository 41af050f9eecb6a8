package mpi

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// clientLibraries returns the folder of the libpmix that a connected rank has loaded, or "" if this
// node has no such file. OpenPMIx 4 and 5 understand each other, except for the groups that sessions need.
func (p *programs) clientLibraries() string {
	pid := p.findPortClient(os.Getpid())
	mappings, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) // there is no process 0
	for line := range strings.Lines(string(mappings)) {
		_, path, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " /")
		if !strings.HasPrefix(filepath.Base(path), "libpmix.so") {
			continue
		}
		ours, _ := os.Stat("/" + path) // nil is no file's
		theirs, _ := os.Stat(fmt.Sprintf("/proc/%d/root/%s", pid, path))
		if os.SameFile(ours, theirs) { // else the rank is in a container
			return filepath.Dir("/" + path)
		}
	}
	return ""
}

// installedLibraries returns the folder of the libpmix that comes with the Open MPI on PATH, or "".
func installedLibraries(environ []string) string {
	for _, bin := range filepath.SplitList(job.Strings(environ).Getenv("PATH")) {
		tool, err := filepath.EvalSymlinks(filepath.Join(bin, "ompi_info"))
		if err != nil || !filepath.IsAbs(bin) {
			continue
		}
		for _, name := range []string{"lib", "lib64"} {
			folder := filepath.Join(tool, "..", "..", name)
			if _, err := os.Stat(filepath.Join(folder, "libpmix.so.2")); err == nil {
				return folder
			}
		}
	}
	return ""
}

// withLibraries returns an environment in which the loader looks in a folder first, unless that is "".
func withLibraries(environ []string, folder string) []string {
	if folder == "" {
		return environ
	}
	const name = "LD_LIBRARY_PATH"
	if others := job.Strings(environ).Getenv(name); others != "" {
		folder += ":" + others
	}
	isOld := func(pair string) bool { return strings.HasPrefix(pair, name+"=") }
	return append(slices.DeleteFunc(slices.Clone(environ), isOld), name+"="+folder)
}
