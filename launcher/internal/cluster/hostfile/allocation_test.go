package hostfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAllocations(t *testing.T) {
	nodeFile := filepath.Join(t.TempDir(), "nodes")
	if err := os.WriteFile(nodeFile, []byte("a\na\nb\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	queueFile := filepath.Join(t.TempDir(), "queues")
	const queues = "a 2 all.q@a UNDEFINED\nb 1 all.q@b 0,1:0,2\na 1 big.q@a <NULL>\n"
	if err := os.WriteFile(queueFile, []byte(queues), 0o600); err != nil {
		t.Fatal(err)
	}
	const parts = "SLURM_JOB_ID=7;SLURM_JOB_NODELIST_HET_GROUP_0=n3;SLURM_JOB_NODELIST_HET_GROUP_1=n[1-2];" +
		"SLURM_NTASKS_HET_GROUP_1=3;SLURM_TASKS_PER_NODE_HET_GROUP_1=2,1"
	const job = "SLURM_JOB_ID=7;SLURM_JOB_NODELIST=n[1-3];SLURM_TASKS_PER_NODE="
	for variables, want := range map[string]string{
		"":                                  "",
		job + "4(x3)":                       "n1; n2; n3",
		job + "2(x2),1;SLURM_NTASKS=5":      "n1 slots=2; n2 slots=2; n3 slots=1",
		job + "2;SLURM_NTASKS=2":            "error: SLURM_JOB_NODELIST: SLURM_TASKS_PER_NODE counts 1 nodes",
		job + "2(y3);SLURM_NTASKS=6":        `error: SLURM_JOB_NODELIST: SLURM_TASKS_PER_NODE="2(y3)"`,
		"SLURM_JOBID=7;SLURM_NODELIST=a":    "a",
		"PBS_NODEFILE=" + nodeFile:          "a slots=2; b slots=1",
		"PBS_NODEFILE=" + nodeFile + "-not": "error: PBS_NODEFILE: host file: open",
		"LSB_MCPU_HOSTS=a 4 b 2 ":           "a slots=4; b slots=2",
		"LSB_MCPU_HOSTS=a 4 b":              `error: LSB_MCPU_HOSTS: "a 4 b" is not pairs`,
		"LSB_DJOB_HOSTFILE=" + nodeFile:     "a slots=2; b slots=1",
		"LSB_HOSTS=a a b":                   "a slots=2; b slots=1",

		parts:                            "n3; n1 slots=2; n2 slots=1",
		parts + ";SLURM_JOB_NODELIST=n3": "n3; n1 slots=2; n2 slots=1",
		"PE_HOSTFILE=" + queueFile:       "a slots=3; b slots=1",
		"LOADL_HOSTFILE=" + nodeFile:     "a slots=2; b slots=1",
		"LOADL_PROCESSOR_LIST=a a b":     "a slots=2; b slots=1",
		"COBALT_NODEFILE=" + nodeFile:    "a slots=2; b slots=1",

		"CSM_ALLOCATION_ID=1;LSB_MCPU_HOSTS=batch 1 a 42": "a slots=42",
		"BASIL_RESERVATION_ID=1;PBS_NODEFILE=" + nodeFile: "error: BASIL_RESERVATION_ID: gorun cannot reach",
		"FLUX_URI=x;FLUX_JOB_ID=f1;FLUX_JOB_NNODES=2":     "error: FLUX_URI: this is a task of a Flux job on 2 nodes",
		"FLUX_URI=x;FLUX_JOB_ID=f1;LSB_HOSTS=a b":         "localhost",

		"rmk=pbs;LSB_HOSTS=c;PBS_NODEFILE=" + nodeFile: "a slots=2; b slots=1",
		"rmk=user;LSB_HOSTS=c":                         "",
		"rmk=pbs;LSB_HOSTS=c":                          "error: -rmk (or HYDRA_RMK) is pbs, but this is no job",
		"rmk=torque":                                   `error: -rmk (or HYDRA_RMK) is "torque": want flux, slurm,`,
	} {
		environ := strings.Split(variables, ";")
		_, scheduler, _ := strings.Cut(variables, "rmk=")
		scheduler, _, _ = strings.Cut(scheduler, ";")
		found, err := Allocated(environ, scheduler)
		expect(t, variables, show(found.Hosts, err), want)
	}
}

func TestCompress(t *testing.T) {
	for _, list := range []string{
		"a", "n7", "n[1-3,7]", "n[3,1-2]", "n[08-11],login,r1n[9-10],r2n1", "n[9,010]", "a,b",
	} {
		names, err := Expand(list)
		if got := Compress(names); got != list {
			t.Errorf("%s came back as %s, %v", list, got, err)
		}
	}
	if got, want := CompressCounts([]int{2, 2, 2, 1, 2}), "2(x3),1,2"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
