package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

var sourcePath = regexp.MustCompile("`((?:bindings|ccl|cmd|internal|launcher|plugins)/[\\w./-]+)`")

func TestArchitectureNamesEveryPackageAndNothingElse(t *testing.T) {
	root := os.DirFS(testutil.Root(t))
	page, err := fs.ReadFile(root, "docs/dev/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	guide, err := fs.ReadFile(root, "CONTRIBUTING.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range sourcePath.FindAllStringSubmatch(string(page)+string(guide), -1) {
		if _, err := fs.Stat(root, match[1]); err != nil {
			t.Error(err)
		}
	}
	missing := map[string]bool{}
	for _, tree := range []string{"bindings", "ccl", "cmd", "env", "internal", "ipc", "launcher", "plugins"} {
		err := fs.WalkDir(root, tree, func(file string, _ fs.DirEntry, err error) error {
			dir := path.Dir(file)
			if path.Ext(file) == ".go" && !strings.Contains(dir, "testdata") &&
				!strings.Contains(string(page), "`"+dir+"`") {
				missing[dir] = true
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	for dir := range missing {
		t.Errorf("architecture.md does not name the package %s", dir)
	}
}
