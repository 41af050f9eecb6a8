// Package scaffold writes the module of a new plugin. It renames an example from gorun's
// source, which the module needs in any case, since gorun's own module is not published.
package scaffold

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const exampleDir = "examples/plugin"

// Module describes what to write.
type Module struct {
	// Name is the backend's, and must be valid as that.
	Name string
	// Source is the absolute path of gorun's source.
	Source string
	// Kit chooses the example that is built on package ncclkit.
	Kit bool
}

// IsSource reports whether dir holds gorun's source.
func IsSource(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, exampleDir, "kit", "main.go"))
	return err == nil
}

// Write creates dir if need be. It overwrites nothing, and refuses a folder that holds any but hidden files.
func (m Module) Write(dir string) error {
	files, err := m.files()
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: name a new folder", err)
	}
	if i := slices.IndexFunc(entries, func(e fs.DirEntry) bool { return e.Name()[0] != '.' }); i >= 0 {
		return fmt.Errorf("%s already holds %s: name a new or empty folder", dir, entries[i].Name())
	}
	for name, text := range files {
		if err := create(filepath.Join(dir, name), text); err != nil {
			return err
		}
	}
	return nil
}

// files returns the text of each file by its path in the module.
func (m Module) files() (map[string]string, error) {
	example := os.DirFS(filepath.Join(m.Source, exampleDir))
	patterns, oldName := []string{"main.go", "toy/*.go", "libgorun/*.go"}, "toy"
	if m.Kit {
		patterns, oldName = []string{"kit/*.go"}, "acme"
	}
	// The package gets a fixed name, since a backend's need not be an identifier.
	paths := strings.NewReplacer("kit/", "", "toy", "device")
	code := strings.NewReplacer(
		`/toy"`, `/device"`, "ackage toy", "ackage device", "toy.Backend", "device.Backend",
		oldName, m.Name, "Toy", m.Name,
		strings.ToUpper(oldName), strings.ToUpper(strings.ReplaceAll(m.Name, "-", "_")))
	module := strings.NewReplacer("plugin-toy", "plugin-"+m.Name, "=> ../..", "=> "+strconv.Quote(m.Source))

	files := map[string]string{}
	add := func(name string, rename *strings.Replacer) error {
		text, err := fs.ReadFile(example, name)
		files[paths.Replace(name)] = rename.Replace(string(text))
		return err
	}
	err := errors.Join(add("go.mod", module), add("go.sum", strings.NewReplacer()))
	for _, pattern := range patterns {
		names, _ := fs.Glob(example, pattern) // fails only for a bad pattern
		for _, name := range names {
			err = errors.Join(err, add(name, code))
		}
	}
	return files, err
}

func create(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}
