package main

import (
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

func TestMeasure(t *testing.T) {
	o := options{gorun: testutil.Make(t, "bin/gorun"), rsh: localLogin, ranks: 2, fanout: 3}
	if s, err := measure(o, 3); err != nil || s.cpuSeconds <= 0 || s.mebibytes < 1 {
		t.Errorf("got %+v, %v", s, err)
	}
	simulated := o
	simulated.simulated = testutil.Make(t, "build/bench/simulated/ssh")
	if s, err := measure(simulated, 16); err != nil || s.seconds <= 0 || s.trafficMebibytes <= 0 {
		t.Errorf("simulated agents gave %+v, %v", s, err)
	}
	o.rsh = "false"
	if _, err := measure(o, 3); err == nil || !strings.Contains(err.Error(), "only 0 ranks started") {
		t.Errorf("a job that failed gave %v", err)
	}
}
