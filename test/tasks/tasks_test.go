// Package tasks tests gorun map.
package tasks

import (
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil/fakesysfs"
	"github.com/gorun-hpc/gorun/internal/testutil/script"
)

func TestMap(t *testing.T) {
	script.Run(t, "testdata", fakesysfs.New(t).CPUs(1, 2).Variable(),
		"THREE_GPUS="+fakesysfs.New(t).CPUs(1, 2).Add(discover.NVIDIA, 3).Root)
}
