package cluster

import (
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

func TestMap(t *testing.T) { runInBed(t, "map.bash") }

func TestMapLong(t *testing.T) {
	if !testutil.Long() {
		t.Skip("make test-long runs it")
	}
	runInBed(t, "maplong.bash")
}
