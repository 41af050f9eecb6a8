package cmdline

import (
	"reflect"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/job"
)

func TestSrunFlags(t *testing.T) {
	for flags, same := range map[string]string{
		"--ntasks=4 --ntasks-per-node=2 -u -K --exact": "-np 4 -N 2",
		"-n4 --kill-on-bad-exit=1 --mpi=pmi2 -J x":     "-np 4 --mpi pmi",
		"--mpi=pmix_v4 --chdir=d -w n[1-2]":            "--mpi pmix --wdir d -H n1,n2",
		"-w ./hosts --distribution=cyclic":             "--hostfile ./hosts --map-by node",
		"--kill-on-bad-exit=0":                         "--keep-going",
		"-K0":                                          "-disable-auto-cleanup",
		"--label":                                      "-prepend-pattern '%r: '",
		"--cpu-bind=verbose,cores":                     "--report-bindings --bind-to core",
		"--cpu_bind=mask_cpu:0x3*2,c":                  "--cpu-bind=map_cpu:0-1,0-1,2-3",
		"--cpus-per-task=4":                            "-x SLURM_CPUS_PER_TASK=4 --map-by :PE=4,hwtcpus",
		"--cpus-per-task=4 --cpu-bind=none":            "-x SLURM_CPUS_PER_TASK=4",
		`"--export=ALL,A=1,B='x,y',C=a=b"`:             "-x A=1 -x B=x,y -x C=a=b",
		"--gpus-per-task=1":                            "--virtual-local-rank",
		"--time=5":                                     "--timeout 5m",
		"--time=5:30":                                  "--timeout 5m30s",
		"--time=1:02:03":                               "--timeout 1h2m3s",
		"--time=2-3":                                   "--timeout 51h",
		"--time=1-0:0:5":                               "--timeout 24h5s",
	} {
		got, want := mustParse(t, "gorun "+flags+" a"), mustParse(t, "gorun "+same+" a")
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\ngot  %+v\nwant %+v", flags, got, want)
		}
	}
}

func TestSrunRefusalsNameTheSpelling(t *testing.T) {
	for flags, want := range map[string]string{
		"-N 2 --ntasks-per-node=2":         "write --nodes for srun's meaning, or --ntasks-per-node for gorun's",
		"--label -c4":                      "write --cpus-per-task for srun's meaning, or -np for gorun's",
		"-n 4 -c 2":                        "for srun's -c, write --cpus-per-task",
		"-t 30":                            "for srun's -t, write --time",
		"-u -m cyclic":                     "write --distribution",
		"--ntasks 2 -x n1":                 "write --exclude",
		"--output=log.%t":                  "-outfile-pattern",
		"--gres=gpu:4":                     "salloc or sbatch",
		"-K --keep-going":                  "conflicts with --keep-going",
		"--multi-prog":                     "--app",
		"--mpi=cray_shasta":                "want one of auto, pmi, pmix, none",
		"--cpu-bind=map_ldom:0":            "want none, threads",
		"--cpu-bind=map_cpu:0*4096,1*4096": "more entries than a node can have ranks",
		"--time=1:2:3:4":                   "want minutes",
	} {
		if _, err := parse(t, "gorun "+flags+" a"); job.ExitCode(err) != job.ExitUsage ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a usage error with %q", flags, err, want)
		}
	}
}
