// Package examples_test runs the example programs under gorun, as the docs show them.
package examples_test

import (
	"math"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil"
	"github.com/gorun-hpc/gorun/internal/testutil/fakevendor"
)

// setup is a backend, and what a job needs to reach it.
type setup struct{ flags, environ []string }

func setups(t *testing.T) map[string]setup {
	for _, plugin := range []string{"shm", "nccl", "sdma", "hccl"} {
		testutil.Make(t, "bin/gorun-plugin-"+plugin)
	}
	double := func(vendor string) []string {
		return fakevendor.Environ(t, fakevendor.Config{Vendor: vendor, Devices: 3})
	}
	return map[string]setup{
		"shm":         {flags: []string{"--backend", "shm"}},
		"shm plugin":  {flags: []string{"--backend", "shm", "--placement", "plugin"}},
		"nccl double": {[]string{"--backend", "nccl"}, double(discover.NVIDIA)},
		"sdma double": {[]string{"--backend", "sdma"}, double(discover.NVIDIA)},
		"hccl double": {[]string{"--backend", "hccl"}, double(discover.Ascend)},
	}
}

func (s setup) run(t *testing.T, ranks int, example string, args ...string) string {
	t.Helper()
	job := []string{"-np", strconv.Itoa(ranks), testutil.Make(t, "bin/examples/"+example)}
	return testutil.Command{Env: s.environ}.Gorun(t, slices.Concat(s.flags, job, args)...).Want(0).Output()
}

func losses(output string) (values []float64) {
	for _, match := range regexp.MustCompile(`loss (\S+)`).FindAllStringSubmatch(output, -1) {
		value, _ := strconv.ParseFloat(match[1], 64)
		values = append(values, value)
	}
	return values
}

func TestTheSameBinariesRunOnEveryBackend(t *testing.T) {
	all := setups(t)
	alone := losses(all["shm"].run(t, 1, "train", "-steps", "60"))
	if len(alone) != 4 || !(alone[3] < alone[0]/2) {
		t.Fatalf("one rank's losses are %v", alone)
	}
	for name, s := range all {
		t.Run(name, func(t *testing.T) {
			output := s.run(t, 3, "allreduce", "-n", "100001")
			if strings.Count(output, "is right (backend "+s.flags[1]) != 3 {
				t.Errorf("allreduce printed:\n%s", output)
			}
			if output := s.run(t, 3, "pipeline"); !strings.Contains(output, "through 3 stages right") {
				t.Errorf("pipeline printed:\n%s", output)
			}
			together := losses(s.run(t, 3, "train", "-steps", "60"))
			for i := range alone {
				if len(together) != len(alone) || !(math.Abs(together[i]-alone[i]) <= 1e-4*alone[i]) {
					t.Fatalf("3 ranks' losses are %v, and one rank's %v", together, alone)
				}
			}
		})
	}
}

func TestTheScheduledStepCanBeDrawn(t *testing.T) {
	trace := filepath.Join(t.TempDir(), "trace.json")
	traced := setup{flags: []string{"--backend", "shm", "--trace", trace}}
	output := traced.run(t, 2, "fsdp", "-width", "32", "-steps", "1")
	if !strings.Contains(output, "both plans give the same bits") {
		t.Errorf("fsdp printed:\n%s", output)
	}
	picture, err := exec.Command(testutil.Make(t, "build/timeline"), trace).Output()
	// Two steps of two ranks, with five nodes in each of eight layers.
	if bars := strings.Count(string(picture), "<title>"); err != nil || bars != 2*2*5*8 {
		t.Errorf("%d bars, error %v", bars, err)
	}
}
