// Package loader is the launcher's side of backend plugins: it finds them,
// asks what they are, and starts and watches one for a rank.
package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/textio"
)

// Prefix starts the file name of every plugin.
const Prefix = "gorun-plugin-"

// ErrNotFound is the cause of Find's error for a plugin that is not installed.
var ErrNotFound = errors.New("is not installed")

// validName has no dot, so that gorun-plugin-x.old and gorun-plugin-x.debug are not plugins.
var validName = textio.Pattern(`^[A-Za-z0-9][A-Za-z0-9_-]*$`)

// Plugin is an installed backend plugin.
type Plugin struct {
	Name, Path string
}

// Dirs returns the folders that hold plugins, in the order of the search. An
// empty entry or a dot in the variable does not bring in the working directory.
func Dirs(getenv func(string) string) []string {
	self, _ := os.Executable() // without it, the variable remains
	return DirsOf(self, getenv)
}

// DirsOf is [Dirs] for another executable.
func DirsOf(self string, getenv func(string) string) []string {
	var dirs []string
	add := func(dir string) {
		if dir, err := filepath.Abs(dir); err == nil && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range filepath.SplitList(getenv(env.VarPluginPath)) {
		if filepath.Clean(dir) != "." {
			add(dir)
		}
	}
	if self != "" {
		add(filepath.Dir(self))
		add(filepath.Join(filepath.Dir(self), "..", "libexec", "gorun"))
	}
	return dirs
}

// CheckName reports whether name can be a backend's.
func CheckName(name string) error {
	if !validName().MatchString(name) || name == "auto" {
		return fmt.Errorf("%q cannot name a backend: use letters, digits, - and _ (a plugin's folder goes in %s)",
			name, env.VarPluginPath)
	}
	return nil
}

// Find returns the path of the plugin with this name.
func Find(name string, getenv func(string) string) (string, error) {
	if err := CheckName(name); err != nil {
		return "", err
	}
	dirs := Dirs(getenv)
	for _, dir := range dirs {
		if path := filepath.Join(dir, Prefix+name); isFile(path) {
			return path, nil
		}
	}
	var names []string
	for _, p := range List(getenv) {
		names = append(names, p.Name)
	}
	installed := ""
	if len(names) > 0 {
		installed = " (installed: " + strings.Join(names, ", ") + ")"
	}
	return "", fmt.Errorf("plugin %s %w%s: put %s in %s, or add its folder to %s",
		name, ErrNotFound, installed, Prefix+name, strings.Join(dirs, " or "), env.VarPluginPath)
}

// List returns the backend plugins that Find would return, by name.
func List(getenv func(string) string) []Plugin {
	var found []Plugin
	seen := map[string]bool{"pmix": true} // a plugin, but no backend
	for _, dir := range Dirs(getenv) {
		entries, _ := os.ReadDir(dir) // a folder on the path need not exist
		for _, entry := range entries {
			name, isPlugin := strings.CutPrefix(entry.Name(), Prefix)
			path := filepath.Join(dir, entry.Name())
			if isPlugin && !seen[name] && CheckName(name) == nil && isFile(path) {
				seen[name] = true
				found = append(found, Plugin{Name: name, Path: path})
			}
		}
	}
	slices.SortFunc(found, func(a, b Plugin) int { return strings.Compare(a.Name, b.Name) })
	return found
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
