//go:build cgo

package dlopen

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// Search says where a library may be. [Search.Open] takes the first of:
//
//  1. the file or folder that Variable names, and then nothing else;
//  2. the copy that the process has already loaded, such as PyTorch's;
//  3. LD_LIBRARY_PATH;
//  4. the active virtual or conda environment: its pip packages, then its lib;
//  5. the loader's cache, then Dirs;
//  6. the pip packages of the python3 on PATH, of the user and of the system.
type Search struct {
	// Name is the product, such as "NCCL".
	Name     string
	Variable string
	// Sonames are the file names, best first.
	Sonames []string
	// PipDirs are folders below site-packages.
	PipDirs []string
	// Dirs are the vendor's own folders. Relative ones, which an unset variable gives, are ignored.
	Dirs []string
	// Install tells the user how to get the library.
	Install string
}

// Error is a library that is missing or unusable.
type Error struct {
	Reason error
	Remedy string
}

func (e *Error) Error() string { return e.Reason.Error() + ": " + e.Remedy }
func (e *Error) Unwrap() error { return e.Reason }

// Status is the result of a probe that loaded libraries and ended with err.
func Status(err error, libraries ...backend.Library) backend.Status {
	status := backend.Status{Ready: err == nil, Libraries: libraries}
	if unusable, ok := errors.AsType[*Error](err); ok {
		status.Reason, status.Remedy = unusable.Reason.Error(), unusable.Remedy
	} else if err != nil {
		status.Reason = err.Error()
	}
	return status
}

// Unusable adds the search's remedy to the reason why its library will not do.
func (s Search) Unusable(reason error) error {
	return &Error{reason, fmt.Sprintf("%s, or set %s to the path of %s", s.Install, s.Variable, s.Sonames[0])}
}

// Open loads the library. The error is an [*Error] with the loader's own words.
func (s Search) Open() (*Library, error) {
	if path := os.Getenv(s.Variable); path != "" {
		return s.openChosen(path)
	}
	for _, soname := range s.Sonames {
		if library, err := open(soname, true); err == nil {
			return library, nil
		}
	}
	// A file that exists and does not load says more than "no such file".
	var broken, absent error
	for _, name := range s.candidates() {
		library, err := open(name, false)
		switch {
		case err == nil:
			return library, nil
		case broken == nil && !strings.HasPrefix(err.Error(), name+": cannot open"):
			broken = err
		case absent == nil:
			absent = err
		}
	}
	return nil, s.Unusable(fmt.Errorf("cannot load %s: %w", s.Name, cmp.Or(broken, absent)))
}

func (s Search) openChosen(value string) (*Library, error) {
	path, err := filepath.Abs(value)
	if err == nil {
		if inside := s.files([]string{path}); len(inside) > 0 {
			path = inside[0]
		}
		var library *Library
		if library, err = open(path, false); err == nil {
			return library, nil
		}
	}
	return nil, &Error{
		fmt.Errorf("cannot load %s from %s=%s: %w", s.Name, s.Variable, value, err),
		fmt.Sprintf("set %s to the path of %s, or unset it", s.Variable, s.Sonames[0]),
	}
}

// candidates lists existing files, and bare sonames where the loader should search.
func (s Search) candidates() []string {
	early := filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))
	for _, prefix := range []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")} {
		if prefix != "" {
			early = append(append(early, s.pipDirs(prefix)...), filepath.Join(prefix, "lib"))
		}
	}
	late := slices.Clone(s.Dirs)
	if python, err := exec.LookPath("python3"); err == nil {
		late = append(late, s.pipDirs(filepath.Dir(filepath.Dir(python)))...)
	}
	for _, prefix := range []string{filepath.Join(os.Getenv("HOME"), ".local"), "/usr/local", "/usr"} {
		late = append(late, s.pipDirs(prefix)...)
	}
	return slices.Concat(s.files(early), s.Sonames, s.files(late))
}

// pipDirs lists where the library's wheels would be in a Python installation.
func (s Search) pipDirs(prefix string) []string {
	var dirs []string
	entries, _ := os.ReadDir(filepath.Join(prefix, "lib")) // most prefixes hold no Python
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), "python3") {
			continue
		}
		for _, packages := range []string{"site-packages", "dist-packages"} {
			for _, dir := range s.PipDirs {
				dirs = append(dirs, filepath.Join(prefix, "lib", entry.Name(), packages, dir))
			}
		}
	}
	return dirs
}

func (s Search) files(dirs []string) []string {
	var files []string
	for _, dir := range dirs {
		for _, soname := range s.Sonames {
			path := filepath.Join(dir, soname)
			if _, err := os.Stat(path); err == nil && filepath.IsAbs(dir) {
				files = append(files, path)
			}
		}
	}
	return files
}
