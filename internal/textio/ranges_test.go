package textio_test

import (
	"testing"

	"github.com/gorun-hpc/gorun/internal/textio"
)

func TestCPULists(t *testing.T) {
	cpus, err := textio.ParseCPUList("8,0-2,2,5-6")
	if got := textio.Ranges(cpus); got != "0-2,5-6,8" {
		t.Errorf("got %s, %v", got, err)
	}
	for _, bad := range []string{"", "-1", "1-", "2-1", "0,,1", "a", "0-99999999999"} {
		if cpus, err := textio.ParseCPUList(bad); err == nil {
			t.Errorf("%q gave %v", bad, cpus)
		}
	}
}
