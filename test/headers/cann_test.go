package headers

import (
	"path/filepath"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

// The doubles declare CANN's interface for themselves, so this comparison needs no CANN.
func TestCANNOfTheDoubles(t *testing.T) {
	compile(t, "CANN", filepath.Join(testutil.Root(t), "internal/testutil/fakevendor/c/cann"))
}
