package env

import (
	"reflect"
	"strings"
	"testing"
)

func getenv(pairs ...string) func(string) string {
	return func(name string) string {
		for _, pair := range pairs {
			if value, ok := strings.CutPrefix(pair, name+"="); ok {
				return value
			}
		}
		return ""
	}
}

func TestARankReadsWhatTheLauncherWrote(t *testing.T) {
	want := Rank{
		Rank: 5, Size: 8, LocalRank: 1, LocalSize: 4, NodeRank: 1, JobID: "j", Socket: "@s",
		Device: 1, ShareDevices: true,
		Backend: "nccl", BackendFallbacks: []string{"sdma", "shm"},
		BackendOptions: map[string]string{"a": "x,y=\"z\"\n"},
		Placement:      PlacementPlugin, StreamPolicy: PolicyMulti, Streams: 3,
	}
	if got, err := Read(getenv(want.Environ()...)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestOutsideALauncherThereIsOneRank(t *testing.T) {
	if got, err := Read(getenv()); err != nil || got.Rank != 0 || got.Size != 1 || got.Device != NoDevice {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	for _, pair := range []string{
		"GORUN_RANK=1", "GORUN_SIZE=x", "GORUN_SIZE=2", "GORUN_STREAMS=0", "GORUN_PLACEMENT=here",
		"GORUN_STREAM_POLICY=fast",
		"GORUN_BACKEND_OPTIONS={", "WORLD_SIZE=2", "OMPI_COMM_WORLD_SIZE=2", "PMI_SIZE=2", "SLURM_STEP_NUM_TASKS=2",
	} {
		name, _, _ := strings.Cut(pair, "=")
		if _, err := Read(getenv(pair)); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", pair, err)
		}
	}
}
