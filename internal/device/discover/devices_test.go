package discover_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil/fakesysfs"
	"github.com/gorun-hpc/gorun/launcher/job"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

func find(m *fakesysfs.Machine, vendor string, variables ...string) discover.Set {
	return discover.Find(vendor, job.Strings(append(variables, m.Variable())).LookupEnv)
}

func ids(set discover.Set) string {
	var ids []string
	for _, device := range set.List {
		ids = append(ids, device.ID)
	}
	return set.Variable + "=" + strings.Join(ids, ",")
}

func TestVisibility(t *testing.T) {
	m := fakesysfs.New(t).Add(discover.NVIDIA, 4).Add(discover.AMD, 4).Add(discover.Ascend, 4)
	for _, c := range []struct{ vendor, variables, want string }{
		{discover.NVIDIA, "", "CUDA_VISIBLE_DEVICES=0,1,2,3"},
		{discover.NVIDIA, "CUDA_VISIBLE_DEVICES=", "CUDA_VISIBLE_DEVICES="},
		{discover.NVIDIA, "CUDA_VISIBLE_DEVICES=3,0", "CUDA_VISIBLE_DEVICES=3,0"},
		{discover.NVIDIA, "CUDA_VISIBLE_DEVICES=0,2,-1,1", "CUDA_VISIBLE_DEVICES=0,2"},
		{discover.NVIDIA, "CUDA_VISIBLE_DEVICES=1,4,2", "CUDA_VISIBLE_DEVICES=1"},
		{discover.NVIDIA, "CUDA_VISIBLE_DEVICES=GPU-a2,GPU-a0a0,GPU-a", "CUDA_VISIBLE_DEVICES=GPU-a2,GPU-a0a0"},
		{discover.NVIDIA, "CUDA_VISIBLE_DEVICES=2,GPU-a2", "CUDA_VISIBLE_DEVICES=2"},
		{discover.NVIDIA, "CUDA_VISIBLE_DEVICES=MIG-1,MIG-2", "CUDA_VISIBLE_DEVICES=MIG-1,MIG-2"},
		{discover.AMD, "", "HIP_VISIBLE_DEVICES=0,1,2,3"},
		{discover.AMD, "ROCR_VISIBLE_DEVICES=GPU-a3a3a3a3a3a3a3a3,1", "HIP_VISIBLE_DEVICES=0,1"},
		{discover.AMD, "ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=1,2", "HIP_VISIBLE_DEVICES=1"},
		{discover.AMD, "CUDA_VISIBLE_DEVICES=2", "CUDA_VISIBLE_DEVICES=2"},
		{discover.AMD, "HIP_VISIBLE_DEVICES= CUDA_VISIBLE_DEVICES=2", "HIP_VISIBLE_DEVICES="},
		{discover.AMD, "CUDA_VISIBLE_DEVICES=", "CUDA_VISIBLE_DEVICES="},
		{discover.AMD, "ROCR_VISIBLE_DEVICES=", "HIP_VISIBLE_DEVICES="},
		{discover.AMD, "ROCR_VISIBLE_DEVICES=1,1,2", "HIP_VISIBLE_DEVICES=0"},
		{discover.AMD, "HIP_VISIBLE_DEVICES=1,1,2", "HIP_VISIBLE_DEVICES=1,2"},
		{discover.AMD, "HIP_VISIBLE_DEVICES=1,02,3", "HIP_VISIBLE_DEVICES=1"},
		{discover.AMD, "HIP_VISIBLE_DEVICES=GPU-a2,GPU-A1", "HIP_VISIBLE_DEVICES=GPU-a2"},
		{discover.Ascend, "", "ASCEND_RT_VISIBLE_DEVICES=0,1,2,3"},
		{discover.Ascend, "ASCEND_RT_VISIBLE_DEVICES=1,3", "ASCEND_RT_VISIBLE_DEVICES=1,3"},
		{discover.Ascend, "ASCEND_RT_VISIBLE_DEVICES=3,1", "ASCEND_RT_VISIBLE_DEVICES="},
	} {
		if got := ids(find(m, c.vendor, strings.Fields(c.variables)...)); got != c.want {
			t.Errorf("%s with %q: got %s, want %s", c.vendor, c.variables, got, c.want)
		}
	}
}

func TestDetailsFollowTheList(t *testing.T) {
	m := fakesysfs.New(t).Add(discover.NVIDIA, 4).Add(discover.AMD, 2)
	want := backend.Device{ID: "3", Model: "Test GPU", UUID: "GPU-a3a3a3a3-0000-0000-0000-000000000000", NUMANode: 1}
	if got := find(m, discover.NVIDIA, "CUDA_VISIBLE_DEVICES=3,0").List[0]; got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	want = backend.Device{ID: "0", Model: "gfx90a", UUID: "GPU-a1a1a1a1a1a1a1a1", NUMANode: 1}
	if got := find(m, discover.AMD, "ROCR_VISIBLE_DEVICES=1").List[0]; got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAnIndexSaysNothingAmongSeveralModels(t *testing.T) {
	m := fakesysfs.New(t).Add(discover.NVIDIA, 2).Model(discover.NVIDIA, 1, "Fast GPU")
	for variable, want := range map[string]int{
		"A=": -1, "CUDA_VISIBLE_DEVICES=1": -1, "CUDA_VISIBLE_DEVICES=GPU-a1": 1, "CUDA_DEVICE_ORDER=PCI_BUS_ID": 0,
	} {
		if got := find(m, discover.NVIDIA, variable).List[0]; got.NUMANode != want {
			t.Errorf("with %s the first device is %+v, want NUMA node %d", variable, got, want)
		}
	}
}

func TestContainerSeesItsOwnGPUs(t *testing.T) {
	m := fakesysfs.New(t).Add(discover.NVIDIA, 3)
	if err := os.Remove(filepath.Join(m.Root, "dev/nvidia0")); err != nil {
		t.Fatal(err)
	}
	if set := find(m, discover.NVIDIA); len(set.List) != 2 || set.List[0].ID != "0" ||
		!strings.HasPrefix(set.List[0].UUID, "GPU-a1") {
		t.Errorf("with a GPU missing from /dev: %+v", set)
	}
	if err := os.RemoveAll(filepath.Join(m.Root, "proc")); err != nil {
		t.Fatal(err)
	}
	if set := find(m, discover.NVIDIA, "CUDA_VISIBLE_DEVICES=GPU-77"); set.Installed != 2 || len(set.List) != 1 {
		t.Errorf("without /proc: %+v", set)
	}
}

func TestMachineWithoutDevices(t *testing.T) {
	environ := job.Strings{fakesysfs.New(t).Variable(), "CUDA_VISIBLE_DEVICES=0,MIG-1"}
	if sets := discover.All(environ.LookupEnv); len(sets) != 0 {
		t.Errorf("found %+v", sets)
	}
}
