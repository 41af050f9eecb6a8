package devices_test

import (
	"fmt"
	"testing"

	"github.com/gorun-hpc/gorun/internal/devices"
	"github.com/gorun-hpc/gorun/internal/devices/devicestest"
	"github.com/gorun-hpc/gorun/internal/job"
)

func TestCPULists(t *testing.T) {
	cpus, err := devices.ParseCPUList("8,0-2,2,5-6")
	if got := devices.FormatCPUList(cpus); got != "0-2,5-6,8" {
		t.Errorf("got %s, %v", got, err)
	}
	for _, bad := range []string{"", "-1", "1-", "2-1", "0,,1", "a", "0-99999999999"} {
		if cpus, err := devices.ParseCPUList(bad); err == nil {
			t.Errorf("%q gave %v", bad, cpus)
		}
	}
}

func TestPartsWithoutSys(t *testing.T) {
	root := devices.Sysroot(devicestest.New(t).Root + "/")
	for unit, want := range map[job.Unit]string{
		job.UnitCore: "[{0 [1]} {1 [3]}]", job.UnitL3: "[{0 [1 3]}]", job.UnitSocket: "[{0 [1 3]}]", job.UnitNUMA: "[{-1 [1 3]}]",
	} {
		if got := fmt.Sprint(root.Parts(unit, []int{1, 3})); got != want {
			t.Errorf("%s: got %s, want %s", unit, got, want)
		}
	}
}
