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

// withLibraries returns an environment in which the loader looks in a folder first.
func withLibraries(environ []string, folder string) []string {
	const name = "LD_LIBRARY_PATH"
	if others := job.Strings(environ).Getenv(name); others != "" {
		folder += ":" + others
	}
	isOld := func(pair string) bool { return strings.HasPrefix(pair, name+"=") }
	return append(slices.DeleteFunc(slices.Clone(environ), isOld), name+"="+folder)
}
