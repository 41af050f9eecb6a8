package script

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

// missingStatus is how a case says that a peer is missing. Its output names the peer.
const missingStatus = 77

var (
	caseName = regexp.MustCompile(`(?m)^test_(\w+)\(\)`)
	lastPort atomic.Int32
)

// RunBash runs each function test_NAME of a bash file as a parallel test, for cases that need loops or
// several jobs at once. Each reads the prelude first, and has an empty folder below work and a $PORT of its own.
func RunBash(t *testing.T, prelude, file, work string, environ ...string) {
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range sample(caseName.FindAllStringSubmatch(string(text), -1), testutil.Race) {
		t.Run(match[1], func(t *testing.T) {
			t.Parallel()
			dir, err := os.MkdirTemp(work, match[1])
			if err != nil {
				t.Fatal(err)
			}
			port := "PORT=" + strconv.Itoa(10000+int(lastPort.Add(1)))
			variables := slices.Concat(environ, setUp(t, dir, dir, os.Getenv("PATH")), []string{port})
			r := testutil.Command{Dir: dir, Env: variables}.
				Run(t, "bash", "-c", `source "$0"; source "$1"; "test_$2"`, prelude, file, match[1])
			if r.Code == missingStatus {
				testutil.Missing(t, strings.TrimSpace(r.Output()))
			}
			r.Want(0)
		})
	}
}
