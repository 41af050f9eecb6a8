package standby

import (
	"archive/zip"
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/process"
	"github.com/gorun-hpc/gorun/ipc"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/program"
)

// hookRuns is the exit status with which the hook ends a trial.
const hookRuns = 73

//go:embed python/sitecustomize.py
var hookSource []byte

var errNoPython = errors.New("the program is not a Python script or module")

// newHook returns a zip file in memory that holds the hook.
func newHook() (*os.File, error) {
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	entry, _ := archive.CreateHeader(&zip.FileHeader{Name: "sitecustomize.py"}) // writing to memory cannot fail
	_, _ = entry.Write(hookSource)
	_ = archive.Close()
	file, err := ipc.NewSegment("standby", data.Len())
	if err != nil {
		return nil, err
	}
	if _, err := file.Write(data.Bytes()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// try proves that a launch's interpreter runs the hook. Without it, a standby would run the whole program.
func (p *Pool) try(launch *jobplan.Launch) error {
	path, args := launch.Path, launch.Args
	if words := program.Interpreter(path); len(words) > 0 && !isPython(path) {
		path, args = program.Abs(launch.Dir, words[0]), append(words, path)
	}
	head := interpreterWords(args)
	if head == nil {
		return errNoPython
	}
	trial, err := process.Start(process.Command{
		Path: path, Args: append(head, "-c", ""), Env: p.environ(launch, 0, false), Dir: launch.Dir, Reaper: p.Reaper,
	})
	if err == nil && trial.Wait().Code() != hookRuns {
		err = fmt.Errorf("%s does not load gorun's hook: it must be Python 3.10 or later, "+
			"without the options -E, -I and -S", strings.Join(head, " "))
	}
	return err
}

func isPython(path string) bool {
	matches, _ := regexp.MatchString(`^python[\d.]*[td]*$`, filepath.Base(path)) // the pattern is well formed
	return matches
}

// interpreterWords returns the words of a command that name Python and its options, or nil unless a script or a
// module follows them.
func interpreterWords(args []string) []string {
	next := 1
	if filepath.Base(args[0]) == "env" {
		next++
	}
	if next > len(args) || !isPython(args[next-1]) {
		return nil
	}
	for ; next < len(args); next++ {
		word, head := args[next], slices.Clone(args[:next])
		switch at := strings.IndexAny(word, "cmWX"); {
		case word == "-" || word == "--" && (next+1 == len(args) || strings.HasPrefix(args[next+1], "-")):
			return nil
		case word == "--" || !strings.HasPrefix(word, "-"):
			return head
		case word == "--check-hash-based-pycs":
			next++
		case at < 0 || strings.HasPrefix(word, "--"):
		case word[at] == 'c':
			return nil
		case word[at] == 'm' && at > 1:
			return append(head, word[:at])
		case word[at] == 'm':
			return head
		case at == len(word)-1: // its value is the next word
			next++
		}
	}
	return nil
}
