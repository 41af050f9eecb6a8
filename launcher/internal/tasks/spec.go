package tasks

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/agentapi"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// defaultStdins are the values of --stdin that a style or a caller may leave.
var defaultStdins = []int{0, job.StdinShared, job.StdinNone}

// Adapt makes the Spec of a job with a Map fit for slots, and refuses what has no meaning for tasks.
func Adapt(spec *job.Spec) error {
	if spec.Map == nil {
		return nil
	}
	out, failure := spec.Output, &spec.Failure
	plain := job.Output{Report: out.Report, Verbose: out.Verbose, Quiet: out.Quiet, Stdin: out.Stdin}
	switch {
	case len(spec.Programs) > 1:
		return job.Usagef("map runs one program: put several into a script")
	case strings.Contains(spec.Programs[0].Args[0], agentapi.Placeholder):
		return job.Usagef("map needs a fixed program: write `env {}` to run programs that the lines name, " +
			"or `sh -c {}` if they are shell commands")
	case !reflect.DeepEqual(out, plain) || !slices.Contains(defaultStdins, out.Stdin):
		return job.Usagef("map prints each task's output whole and unchanged: leave out the flags for input " +
			"and output, apart from --report, --verbose and --quiet")
	case failure.WarmRestart || failure.StopSignals != nil || failure.CollectiveTimeout > 0:
		return job.Usagef("--warm-restart, --signals-to-handle and --collective-timeout do not apply to map: " +
			"leave them out")
	case sameFile(spec.Map.Results, out.Report):
		return job.Usagef("--report would overwrite the file of --results: name another")
	case spec.Rendezvous.Backend == "etcd":
		return job.Usagef("map cannot change its coordinator, which reads the input: use --rdzv-backend c10d, " +
			"and --results to carry on after that node is lost")
	}
	spec.Output.Stdin, spec.Collectives.MPI, failure.Inspect = job.StdinNone, job.MPINone, "off"
	return nil
}

func sameFile(a, b string) bool {
	first, _ := os.Stat(a) // nil is no file's
	second, _ := os.Stat(b)
	return a != "" && a == b || os.SameFile(first, second)
}

var (
	shells = []string{"sh", "bash", "dash", "ash", "ksh", "zsh", "csh", "tcsh", "fish"}
	// scriptFlag matches -c, also among other letters.
	scriptFlag = textio.Pattern(`^-[a-zA-Z]*c[a-zA-Z]*$`)
	// plainWord matches what a shell takes as it is, inside quotes or not.
	plainWord = textio.Pattern(`^[\w@%+=:,./\x{80}-\x{10FFFF}-]+$`)
)

// splicesIntoScript reports whether the command puts the line inside a shell's script. One that is
// nothing but the line says that the lines are commands.
func splicesIntoScript(args []string) bool {
	shell := slices.IndexFunc(args, func(word string) bool { return slices.Contains(shells, filepath.Base(word)) })
	if shell < 0 {
		return false
	}
	args = args[shell:]
	flag := slices.IndexFunc(args, scriptFlag().MatchString)
	if flag < 0 {
		return false
	}
	for i := flag + 1; i < len(args); i++ {
		namesOption := strings.HasPrefix(args[i-1], "-") && strings.HasSuffix(args[i-1], "o") // as in -o pipefail
		if !namesOption && !strings.HasPrefix(args[i], "-") {
			return args[i] != agentapi.Placeholder && strings.Contains(args[i], agentapi.Placeholder)
		}
	}
	return false
}
