// Package program finds a job's programs on this node, as a shell would, with the interpreters that they need.
package program

import (
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// defaultPath is searched if PATH is not set, as by execvp.
const defaultPath = "/usr/local/bin:/usr/bin:/bin"

// Command is a program as found on this node. Its argument vector is Head and then Rest.
type Command struct {
	Path, Dir  string
	Head, Rest []string
}

// finder looks for files as a rank would: from its directory, with its PATH.
type finder struct {
	dir     string
	folders []string
}

func newFinder(spec *job.Spec, program *job.Program, lookup func(string) (string, bool)) finder {
	f := finder{dir: cmp.Or(string(spec.Dir), ".")}
	f.dir = f.abs(string(program.Dir))
	path, ok := lookup("PATH")
	if !ok {
		path = cmp.Or(spec.Environ.Getenv("PATH"), defaultPath)
	}
	// MPI's launchers also take a bare name from the working directory.
	f.folders = slices.Concat(filepath.SplitList(string(program.Path)), filepath.SplitList(path), []string{"."})
	return f
}

// File returns the file that a program's first word names, which may be a script.
func File(spec *job.Spec, program *job.Program, lookup func(string) (string, bool)) (string, error) {
	f, name := newFinder(spec, program, lookup), program.Args[0]
	switch cmp.Or(program.Kind, f.guessKind(spec, name)) {
	case job.KindModule:
		return "", job.Usagef("the module %s is not one file: copy its folder with --preload-files", name)
	case job.KindScript:
		path, err := f.script(name)
		return f.abs(path), err
	}
	return f.executable(name)
}

// Find finds a program, and the interpreter that it needs, if any. lookup reads the rank's variables.
func Find(spec *job.Spec, program *job.Program, lookup func(string) (string, bool)) (Command, error) {
	f := newFinder(spec, program, lookup)
	if info, err := os.Stat(f.dir); err != nil || !info.IsDir() {
		return Command{}, job.Usagef("the working directory %s: %w: create it, or choose another with --wdir", f.dir,
			cmp.Or[error](errors.Unwrap(err), unix.ENOTDIR))
	}
	name := program.Args[0]
	c := Command{Dir: f.dir, Rest: program.Args[1:]}
	var err error
	switch kind := cmp.Or(program.Kind, f.guessKind(spec, name)); kind {
	case job.KindModule:
		c.Path, err = f.python(spec.Torch.Interpreter)
		c.Head = []string{c.Path, "-u", "-m", name}
	case job.KindScript:
		if name, err = f.script(name); err == nil {
			c.Path, err = f.python(spec.Torch.Interpreter)
		}
		c.Head = []string{c.Path, "-u", name}
	default:
		if c.Path, err = f.executable(name); err == nil {
			c.Head = []string{name}
			err = c.checkFormat(f)
		}
		if err == nil && spec.Style == job.StyleGorun && program.Kind == job.KindAuto &&
			strings.HasSuffix(name, ".py") {
			c.unbuffer()
		}
	}
	return c, err
}

// guessKind takes a .py file for a script, unless it is executable and names its interpreter. Like torchrun,
// that style passes over the name, and also gives Python whatever cannot run by itself.
func (f finder) guessKind(spec *job.Spec, name string) job.Kind {
	style, path := spec.Style, f.abs(name)
	line, hasShebang := shebang(firstBytes(path))
	switch {
	case strings.HasSuffix(name, ".py"):
		if style == job.StyleTorchrun || style == job.StyleGorun && spec.Torch.Interpreter != "" ||
			!f.runsByItself(name) {
			return job.KindScript
		}
	case style != job.StyleTorchrun:
	case hasShebang && strings.Contains(line, "python"), exists(filepath.Join(path, "__main__.py")):
		return job.KindScript
	case !hasShebang && strings.Contains(name, "/") && errors.Is(checkExecutable(path), unix.EACCES) &&
		!bytes.HasPrefix(firstBytes(path), []byte(elf.ELFMAG)):
		return job.KindScript
	}
	return job.KindDirect
}

// runsByItself reports whether the file that a name leads to is executable and has a #! line.
func (f finder) runsByItself(name string) bool {
	path, err := f.executable(name)
	_, hasShebang := shebang(firstBytes(path))
	return err == nil && hasShebang
}

// unbuffer runs a script as python -u, if its #! line names a Python and no more, by itself or through env.
func (c *Command) unbuffer() {
	line, _ := shebang(firstBytes(c.Path))
	words := strings.Fields(line)
	plain := len(words) == 1 || len(words) == 2 && filepath.Base(words[0]) == "env"
	if plain && filepath.IsAbs(words[0]) && strings.HasPrefix(filepath.Base(words[len(words)-1]), "python") {
		c.Path, c.Head = words[0], append(words, "-u", c.Path)
	}
}

func (f finder) abs(path string) string { return Abs(f.dir, path) }

func (f finder) candidates(name string) []string {
	if strings.Contains(name, "/") {
		return []string{f.abs(name)}
	}
	paths := make([]string, len(f.folders))
	for i, folder := range f.folders {
		paths[i] = strings.TrimSuffix(f.abs(folder), "/") + "/" + name
	}
	return paths
}

// executable follows the shell: 127 for a missing program, 126 for one that cannot run.
func (f finder) executable(name string) (string, error) {
	var refused error
	for _, path := range f.candidates(name) {
		switch err := checkExecutable(path); {
		case err == nil:
			return path, nil
		case refused != nil || name == "" || errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR):
		case errors.Is(err, unix.EACCES) && exists(path):
			refused = job.Errorf(job.ExitNotExecutable,
				"%s is not executable: run chmod +x on it, or name its interpreter first", path)
		case strings.Contains(name, "/"):
			refused = job.Errorf(job.ExitNotExecutable, "%s is not executable: %w", path, err)
		}
	}
	switch {
	case refused != nil:
		return "", refused
	case strings.Contains(name, " "):
		return "", job.Errorf(job.ExitNotFound,
			"%q: not found: give the program and its arguments as separate words, or after sh -c", name)
	case name == "help" || name == "version":
		return "", job.Errorf(job.ExitNotFound, "%s: not found: did you mean --%[1]s?", name)
	case strings.Contains(name, "/"):
		return "", job.Errorf(job.ExitNotFound, "%s: not found (no such file from %s): check the path", name, f.dir)
	case strings.Contains(name, "="):
		return "", job.Errorf(job.ExitNotFound, "%s: not found: to set a variable, write -x %[1]s", name)
	}
	return "", job.Errorf(job.ExitNotFound, "%s: not found on PATH or in %s: check the name, or give its path",
		cmp.Or(name, `""`), f.dir)
}

func (f finder) script(name string) (string, error) {
	if exists(f.abs(name)) {
		return name, nil
	}
	for _, path := range f.candidates(name) {
		if exists(path) {
			return path, nil
		}
	}
	return "", job.Errorf(job.ExitNotFound, "%s: not found (no such file from %s): check the path", name, f.dir)
}

func (f finder) python(chosen string) (string, error) {
	if chosen != "" {
		path, err := f.executable(chosen)
		if err != nil {
			err = job.Errorf(job.ExitCode(err), "PYTHON_EXEC: %w", err)
		}
		return path, err
	}
	// The first folder with either name is the active environment.
	for _, folder := range f.folders[:len(f.folders)-1] {
		for _, name := range []string{"python3", "python"} {
			if path := f.abs(folder) + "/" + name; checkExecutable(path) == nil {
				return path, nil
			}
		}
	}
	return "", job.Errorf(job.ExitNotFound,
		"python3: not found on PATH: activate an environment, or name the interpreter in PYTHON_EXEC")
}

// checkFormat finds now what execve would report as a puzzling "no such file",
// and gives a text file without #! to the shell, as execvp does.
func (c *Command) checkFormat(f finder) error {
	start := firstBytes(c.Path)
	line, hasShebang := shebang(start)
	if !hasShebang {
		if start != nil && !bytes.ContainsRune(start, 0) {
			c.Path, c.Head = "/bin/sh", []string{"sh", c.Path}
		}
		return nil
	}
	interpreter, _, _ := strings.Cut(strings.ReplaceAll(line, "\t", " "), " ")
	switch {
	case interpreter == "" || exists(f.abs(interpreter)):
		return nil
	case strings.HasSuffix(interpreter, "\r"):
		return job.Errorf(job.ExitNotExecutable, "%s has Windows line endings: convert it with dos2unix", c.Path)
	}
	return job.Errorf(job.ExitNotExecutable, "%s needs the interpreter %s, which is not there: correct its first line",
		c.Path, interpreter)
}

// LinksMPI reports whether the program links an MPI library.
func (c *Command) LinksMPI() bool {
	file, err := elf.Open(c.Path)
	if err != nil {
		return false
	}
	defer file.Close()
	libraries, _ := file.ImportedLibraries() // none, for a static program
	return slices.ContainsFunc(libraries, func(library string) bool {
		name, _, _ := strings.Cut(library, ".so.")
		return name == "libmpi" || name == "libmpich" || strings.HasPrefix(name, "libmpi_") || name == "liboshmem"
	})
}

func checkExecutable(path string) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return errors.Unwrap(err) // without the operation and the path
	case info.IsDir():
		return unix.EISDIR
	case !info.Mode().IsRegular():
		return unix.EACCES
	}
	return unix.Access(path, unix.X_OK)
}

// firstBytes returns what the kernel reads of a program, or nil if that is not a readable file.
func firstBytes(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	start := make([]byte, 256)
	n, _ := file.Read(start) // an empty file gives nothing
	return start[:n]
}

// Interpreter returns the words of a file's #! line, if it has one.
func Interpreter(path string) []string {
	if line, found := shebang(firstBytes(path)); found {
		return strings.Fields(line)
	}
	return nil
}

func shebang(start []byte) (string, bool) {
	line, _, _ := strings.Cut(string(start), "\n")
	line, found := strings.CutPrefix(line, "#!")
	return strings.TrimLeft(line, " \t"), found
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Abs returns a path as seen from dir. It does not clean the path, which would change the meaning of link/..
func Abs(dir, path string) string {
	path = strings.TrimPrefix(path, "./")
	switch {
	case filepath.IsAbs(path):
		return path
	case path == "" || path == ".":
		return dir
	}
	return strings.TrimSuffix(dir, "/") + "/" + path
}
