package stack

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/process/stack/tracee"
)

// wrapperNames are programs that do no work beside their child's, however they wait for it.
var wrapperNames = []string{
	"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "tcsh", "zsh",
	"timeout", "time", "xargs", "flock", "sudo", "su", "runuser", "unshare", "nsenter", "bwrap", "tini", "dumb-init",
	"starter", "starter-suid", "uv", "pixi", "mamba", "micromamba", "make", "go", "cargo", "strace", "perf", "nsys",
}

// wrapped returns the child that does a process's work, if the process only waits for it.
func (c *capture) wrapped(p *process, main Stack) (child int, wraps bool) {
	program := programOf(p.pid)
	known := slices.Contains(wrapperNames, path.Base(program)) || slices.Contains(wrapperNames, main.Name)
	if !known && !waitsForChild(main) {
		return 0, false
	}
	var best weight
	for _, candidate := range c.children()[p.pid] {
		if w := c.weigh(candidate); child == 0 || w.exceeds(best) {
			child, best = candidate.ID, w
		}
	}
	// A program that has merely called a tool, such as cp or nvidia-smi, is itself the one to show.
	return child, child != 0 && (known || isTool(program) || best.program)
}

func waitsForChild(main Stack) bool {
	innermost := slices.IndexFunc(main.Frames, func(f Frame) bool { return f.Language == Python })
	if innermost >= 0 {
		frames := main.Frames[innermost:]
		for _, f := range frames[:min(len(frames), 2)] { // it may wait through the module selectors
			if isStandardPython(f.File) && path.Base(f.File) == "subprocess.py" {
				return true
			}
		}
		if strings.Contains(frames[0].File, "/multiprocessing/") { // workers are children, and not the rank
			return false
		}
	}
	wait, err := tracee.ReadWait(main.Thread)
	if err != nil {
		return main.Wchan == "do_wait"
	}
	return wait.Call.WaitsForChild()
}

// weight tells the work from what runs beside it, as in "python train.py | tee log".
type weight struct {
	program  bool // something other than a tool runs
	resident int
}

func (w weight) exceeds(other weight) bool {
	if w.program != other.program {
		return w.program
	}
	return w.resident > other.resident
}

// weigh returns the greatest weight among a process and its descendants.
func (c *capture) weigh(process tracee.Status) weight {
	most := weight{!isTool(programOf(process.ID)), process.Resident}
	for _, child := range c.children()[process.ID] {
		if w := c.weigh(child); w.exceeds(most) {
			most = w
		}
	}
	return most
}

func programOf(pid int) string {
	program, _ := os.Readlink(tracee.Path(pid, "exe")) // another user's is hidden
	return program
}

// isTool reports whether a program is one of the system's commands, other than Python.
func isTool(program string) bool {
	folder, name := path.Split(program)
	system := slices.Contains([]string{"/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"}, folder)
	return system && !strings.HasPrefix(name, "python") || slices.Contains(wrapperNames, name)
}
