package survey

import (
	"fmt"
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil/fakesysfs"
	"github.com/gorun-hpc/gorun/launcher/job"
)

func TestPartsWithoutSys(t *testing.T) {
	root := discover.Sysroot(fakesysfs.New(t).Root + "/")
	for unit, want := range map[job.Unit]string{
		job.UnitCore: "[{0 [1]} {1 [3]}]", job.UnitL3: "[{0 [1 3]}]", job.UnitSocket: "[{0 [1 3]}]",
		job.UnitNUMA: "[{-1 [1 3]}]",
	} {
		if got := fmt.Sprint(divideCPUs(root, unit, []int{1, 3})); got != want {
			t.Errorf("%s: got %s, want %s", unit, got, want)
		}
	}
}
