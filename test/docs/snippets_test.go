package docs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

// The Go blocks of these pages are excerpts of Example functions, so that they compile.
func TestGoBlocksComeFromExamples(t *testing.T) {
	all := pages(t)
	words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	for page, file := range map[string]string{
		"docs/go-api.md":    "ccl/example_test.go",
		"docs/streams.md":   "ccl/example_test.go",
		"docs/shm.md":       "ccl/example_test.go",
		"docs/scheduler.md": "ccl/schedule/example_test.go",
	} {
		source, err := os.ReadFile(filepath.Join(testutil.Root(t), file))
		if err != nil {
			t.Fatal(err)
		}
		afterFences := strings.Split(all[page], "```go\n")[1:]
		if len(afterFences) == 0 {
			t.Errorf("%s has no Go block", page)
		}
		for _, rest := range afterFences {
			code, _, _ := strings.Cut(rest, "```")
			if !strings.Contains(words(string(source)), words(code)) {
				t.Errorf("%s shows code that is not in %s:\n%s", page, file, code)
			}
		}
	}
}
