package cmdline

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// TestNoFlagLetsTheLastValueWin gives each flag two values that it takes alone. Either they are refused, or both count.
func TestNoFlagLetsTheLastValueWin(t *testing.T) {
	samples := []string{"A=1", "A=2", "1", "2", "core", "node", "socket", "c10d", "static", "SIGUSR1", "SIGUSR2", "ssh",
		"fork",
		"1:node", "2:node", "dir=a", "dir=b"}
	for _, f := range newParser().flags {
		if f.set.apply == nil || f.set.arity == 0 {
			continue
		}
		typed := func(value string) string { return " " + f.name() + strings.Repeat(" K", f.set.arity-1) + " " + value }
		with := func(flags string) (job.Spec, error) { return parse(t, "gorun"+flags+" a") }
		var first string
		var firstSpec job.Spec
		for _, value := range slices.Concat(f.set.choices, samples) {
			alone, err := with(typed(value))
			switch {
			case err != nil:
			case first == "":
				first, firstSpec = typed(value), alone
				if _, err := with(first + first); err != nil {
					t.Errorf("%s, twice: %v", first, err)
				}
			case !reflect.DeepEqual(alone, firstSpec):
				if both, err := with(first + typed(value)); err == nil && reflect.DeepEqual(both, alone) {
					t.Errorf("%s%s: the first is dropped in silence", first, typed(value))
				}
			}
		}
	}
}

func TestConflicts(t *testing.T) {
	for line, want := range map[string]string{
		"gorun -n 4 -c 1 a":                                 "-c 1: it conflicts with -n 4: drop one of them",
		"gorun -N 2 --nproc-per-node 4 a":                   "conflicts with -N 2",
		"gorun --nproc-per-node gpu -N 1 a":                 "conflicts with --nproc-per-node gpu",
		"mpirun -pernode --map-by ppr:2:node a":             "conflicts with -pernode",
		"mpirun --bynode --map-by socket a":                 "conflicts with --bynode",
		"mpirun --cpus-per-proc 2 --map-by slot:PE=4 a":     "conflicts with --cpus-per-proc 2",
		"mpirun --oversubscribe --nooversubscribe a":        "conflicts with --oversubscribe",
		"mpirun --bind-to socket --map-by slot:PE=2 a":      "which --bind-to socket rules out",
		"mpirun --rsh x --mca plm_rsh_agent y a":            "conflicts with --rsh x",
		"mpirun --mca btl self -np 2 --mca btl tcp a":       "conflicts with --mca btl self",
		"mpirun --wdir d -np 2 --wdir e a":                  "--wdir e conflicts with --wdir d",
		"mpiexec -genvnone -genvall a":                      "conflicts with -genvnone",
		"mpiexec -l -prepend-pattern %h a":                  "conflicts with -l",
		"gorun --tag-output --tag-output=false a":           "conflicts with --tag-output",
		"gorun --bind-to core --numa-binding node a":        "conflicts with --bind-to core",
		"torchrun --grace 1 --shutdown-timeout 2 a":         "conflicts with --grace 1",
		"torchrun -m --run-path a":                          "cannot go with --run-path",
		"PET_STANDALONE=1 torchrun --standalone=false a":    "conflicts with PET_STANDALONE=1",
		"HYDRA_BINDING=core HYDRA_MAPPING=core:2 mpiexec a": `HYDRA_MAPPING=core:2: the modifier "2" is not supported`,
		"HYDRA_CONFIG_FILE=f mpiexec a": "HYDRA_CONFIG_FILE=f: a file of default flags is not " +
			"supported",
		"OMPI_MCA_rmaps=mindist mpirun a":         "OMPI_MCA_rmaps=mindist: this key is for Open MPI's own launcher",
		"mpirun --mca hwloc_base_slot_list 0:1 a": "this key is for Open MPI's own launcher",
		"mpirun --mca ras ^slurm a":               "name the hosts with -H",

		"HYDRA_BINDING=core OMPI_MCA_hwloc_base_binding_policy=none mpirun a": "conflicts with HYDRA_BINDING=core",
	} {
		if _, err := parse(t, line); job.ExitCode(err) != job.ExitUsage || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a usage error with %q", line, err, want)
		}
	}
}

func TestVariablesGiveDefaults(t *testing.T) {
	for line, same := range map[string]string{
		"OMPI_MCA_rmaps_base_mapping_policy=node mpirun a":                   "mpirun --map-by node a",
		"PRTE_MCA_rmaps_default_mapping_policy=ppr:2:package gorun a":        "gorun --map-by ppr:2:socket a",
		"OMPI_MCA_hwloc_base_binding_policy=core OMPI_MCA_btl=self mpirun a": "mpirun --bind-to core a",
		"OMPI_MCA_hwloc_base_cpu_list=1 mpirun a":                            "mpirun --cpu-set 1 a",
		"OMPI_MCA_mca_base_env_list='A=1;B=2' mpirun a":                      "mpirun -x A=1 -x B=2 a",
		"HYDRA_IFACE=ib0 HYDRA_ENV=none HYDRA_MEMBIND=none mpiexec a": "mpiexec -iface ib0 --mca " +
			"ras_base_verbose 1 -genvnone a",
		"HYDRA_BOOTSTRAP=slurm OMPI_MCA_plm_slurm_args=-x mpiexec a":            "mpiexec a",
		"OMPI_MCA_rmaps_base_mapping_policy=slot:PE=2 mpirun --map-by node a":   "mpirun --map-by node a",
		"OMPI_MCA_hwloc_base_binding_policy=core mpirun --bind-to-socket a":     "mpirun --bind-to socket a",
		"OMPI_MCA_hwloc_base_binding_policy=core gorun --standalone a":          "gorun --standalone a",
		"OMPI_COMM_WORLD_RANK=0 OMPI_MCA_rmaps_base_mapping_policy=seq gorun a": "gorun a",
		"PET_SHUTDOWN_TIMEOUT=1 TORCH_ELASTIC_SHUTDOWN_TIMEOUT=2 torchrun a":    "torchrun --grace 1 a",
		"PET_RDZV_CONF=a=1,b=2 torchrun --rdzv-conf b=3 a":                      "torchrun --rdzv-conf b=3 a",
	} {
		got, want := mustParse(t, line), mustParse(t, same)
		if got.Environ = want.Environ; !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\ngot  %+v\nwant %+v", line, got, want)
		}
	}
}

func TestFlagsReachTheProgramsThatThePeersGiveThem(t *testing.T) {
	for line, want := range map[string]string{
		"mpirun -np 1 --mca k v a : -np 1 b":        `1["a"][OMPI_MCA_k=v] 1["b"][OMPI_MCA_k=v]`,
		"mpiexec -n 1 a : -genv K v -n 1 b":         `1["a"][K=v] 1["b"][K=v]`,
		"mpiexec -wdir d -n 1 a : -n 1 b":           `1["a"][]d 1["b"][]`,
		"PATH=/bin mpirun --prefix /mpi a":          `0["a"][PATH=/mpi/bin:/bin LD_LIBRARY_PATH=/mpi/lib]`,
		"N_A=1 N_B=2 mpirun -x N_A=3 -x N_* -n 1 a": `1["a"][N_A=3 N_B=2]`,
	} {
		if got := describePrograms(mustParse(t, line)); got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", line, got, want)
		}
	}
}
