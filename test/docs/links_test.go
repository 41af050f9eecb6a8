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

// pages returns the text of the manual's pages by their path in the repository.
func pages(t *testing.T) map[string]string {
	root, found := os.DirFS(testutil.Root(t)), map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		names, err := fs.Glob(root, pattern)
		if err != nil || len(names) == 0 {
			t.Fatalf("no page matches %s: %v", pattern, err)
		}
		for _, name := range names {
			text, err := fs.ReadFile(root, name)
			if err != nil {
				t.Fatal(err)
			}
			found[name] = string(text)
		}
	}
	return found
}

var (
	linkPattern    = regexp.MustCompile(`\]\(([^()\s#:]*)(?:#([^()\s]*))?\)`)
	codePattern    = regexp.MustCompile("`[^`\n]*`")
	headingPattern = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchors   = regexp.MustCompile(`[^\pL\pN _-]`)
)

// hasAnchor reports whether a heading of the page gets this anchor from GitHub.
func hasAnchor(page, anchor string) bool {
	for _, heading := range headingPattern.FindAllStringSubmatch(blockPattern.ReplaceAllString(page, ""), -1) {
		if strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestLinks(t *testing.T) {
	all, linked := pages(t), map[string]bool{"README.md": true}
	for name, text := range all {
		prose := codePattern.ReplaceAllString(blockPattern.ReplaceAllString(text, ""), "")
		for _, link := range linkPattern.FindAllStringSubmatch(prose, -1) {
			target, anchor := name, link[2]
			if link[1] != "" {
				target = path.Join(path.Dir(name), link[1])
				linked[target] = true
			}
			if _, err := os.Stat(path.Join(testutil.Root(t), target)); err != nil {
				t.Errorf("%s links to %s, which does not exist", name, target)
			} else if anchor != "" && !hasAnchor(all[target], anchor) {
				t.Errorf("%s links to #%s, but %s has no such heading", name, anchor, target)
			}
		}
	}
	for name := range all {
		if strings.HasPrefix(name, "docs/") && !linked[name] {
			t.Errorf("no page links to %s", name)
		}
	}
}
