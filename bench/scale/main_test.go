package main

import (
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

func TestMeasure(t *testing.T) {
	o := options{gorun: testutil.Make(t, "bin/gorun"), rsh: localLogin, ranks: 2}
	if s, err := measure(o, 3); err != nil || s.cpuSeconds <= 0 || s.mebibytes < 1 {
		t.Errorf("got %+v, %v", s, err)
	}
	o.rsh = "false"
	if _, err := measure(o, 3); err == nil || !strings.Contains(err.Error(), "only 0 ranks started") {
		t.Errorf("a job that failed gave %v", err)
	}
}
