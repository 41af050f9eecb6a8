package cmdline

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/gorun-hpc/gorun/launcher/job"
)

// parse reads a shell command: variables, and then the launcher with its arguments.
func parse(t *testing.T, line string) (job.Spec, error) {
	t.Helper()
	words, err := shellquote.Split(line)
	if err != nil {
		t.Fatal(err)
	}
	start := slices.IndexFunc(words, func(word string) bool { return !strings.Contains(word, "=") })
	return Parse(Invocation{Args: words[start:], Environ: words[:start], Dir: "/work"})
}

func mustParse(t *testing.T, line string) job.Spec {
	t.Helper()
	spec, err := parse(t, line)
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return spec
}

func TestStyle(t *testing.T) {
	for line, want := range map[string]job.Style{
		"gorun -np 2 a": job.StyleGorun,
		"gorun -N 2 --max-restarts 1 --master-port 5 a": job.StyleGorun,
		"gorun -H a,b --nproc-per-node 2 a":             job.StyleGorun,
		"GORUN_JOB_ID=j PET_NNODES=2 gorun a":           job.StyleGorun,
		"PET_FOOD=fish PET_NNODES= gorun a":             job.StyleGorun,
		"/opt/bin/torchrun a":                           job.StyleTorchrun,
		"gorun --nproc_per_node 2 a":                    job.StyleTorchrun,
		"gorun --standalone a":                          job.StyleTorchrun,
		"PET_NPROC_PER_NODE=2 gorun a":                  job.StyleTorchrun,
		"mpirun a":                                      job.StyleMpirun,
		"PET_NNODES=2 mpiexec.hydra a":                  job.StyleMpirun,
	} {
		if got := mustParse(t, line).Style; got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func TestFlagsFillTheSpec(t *testing.T) {
	const flags = "A=1 PYTHON_EXEC=py gorun -np 3 -H a:2 -H b --rsh 'ssh -p 22' --srun-args \"--comment 'a b'\" " +
		"--interface eth0 -x A -x B=2 -x UNSET " +
		"--wdir d --bind-to core --cpu-set 4,0-1 --backend nccl --backend-opt k=v=w --placement rank " +
		"--stream-policy multi --streams 2 --share-devices " +
		"--mpi pmix --timeout 1.5 --collective-timeout 2m --grace 0 --max-restarts 4 --tag-output --log-dir logs " +
		"--stdin none --report r --trace t --dry-run a b"
	want := job.Spec{
		Style: job.StyleGorun, Environ: []string{"A=1", "PYTHON_EXEC=py"}, Dir: "/work", DryRun: true,
		Programs: []job.Program{{Args: []string{"a", "b"}, Ranks: 3, Dir: "d", Env: []string{"A=1", "B=2"}}},
		Nodes: job.Nodes{
			Hosts: []job.Host{
				{Name: "a", Slots: 2, Mentions: []job.Mention{{Position: 1, Slots: 2}}},
				{Name: "b", Slots: 1, Mentions: []job.Mention{{Position: 2}}},
			},
			Dialect: job.DialectOpenMPI, Rsh: "ssh -p 22", SrunArgs: []string{"--comment", "a b"}, Interface: "eth0",
		},
		Rendezvous: job.Rendezvous{NodeRank: -1},
		Layout:     job.Layout{BindTo: job.UnitCore, CPUSet: []int{0, 1, 4}},
		Collectives: job.Collectives{Backend: "nccl", Options: map[string]string{"k": "v=w"}, Placement: "rank",
			StreamPolicy: "multi", Streams: 2, ShareDevices: true, MPI: job.MPIPMIx},
		Failure: job.Failure{
			Timeout: 1500 * time.Millisecond, CollectiveTimeout: 2 * time.Minute, MaxRestarts: 4, Backoff: time.Minute,
		},
		Output: job.Output{Tag: "[${rank}] ", LogDir: "logs", Stdin: job.StdinNone, Report: "r", Trace: "t"},
		Torch:  job.Torch{Role: "default", Interpreter: "py"},
	}
	if got := mustParse(t, flags); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	rendezvous := job.Rendezvous{MinNodes: 2, MaxNodes: 4, NodeRank: 1, MasterAddr: "m", MasterPort: 7, Backend: "c10d",
		Endpoint: "[::1]:9", ID: "id", Conf: map[string]string{"a": "1", "b": "2"}, LocalAddr: "l"}
	got := mustParse(t, "torchrun --nnodes 2:4 --node_rank 1 --master-addr m --master-port 7 --rdzv-backend c10d "+
		"--rdzv-endpoint [::1]:9 --rdzv-id id --rdzv-conf a=1,b=2 --local-addr l a").Rendezvous
	if !reflect.DeepEqual(got, rendezvous) {
		t.Errorf("got  %+v\nwant %+v", got, rendezvous)
	}
}

func TestSameMeaning(t *testing.T) {
	for _, lines := range [][]string{
		{"gorun -np 4 a", "gorun --np 4 a", "gorun -n=4 a", "gorun -np4 a", "gorun -c 4 -- a",
			"gorun -np 4 --tag-output=false a"},
		{"torchrun --nproc-per-node 2 a", "gorun --nproc_per_node=2 a", "gorun --nproc 2 a",
			"PET_NPROC_PER_NODE=2 gorun a",
			"PET_NPROC_PER_NODE=8 PET_STANDALONE=0 torchrun --nproc-per-node 2 --monitor-interval 5 " +
				"--rdzv-endpoint '' a"},
		{"torchrun -np 4 a", "PET_NPROC_PER_NODE=8 gorun -np 4 a"},
		{"torchrun a", "torchrun --nproc-per-node 1 a"},
		{"torchrun --standalone a", "PET_STANDALONE=1 torchrun --nnodes 1 --rdzv-id x --master-port 5 a"},
		{"torchrun -m -t3 --grace 5 a", "PET_MODULE=1 PET_TEE=3 TORCH_ELASTIC_SHUTDOWN_TIMEOUT=5 torchrun a"},
		{"gorun --numa-binding node a", "gorun --bind-to numa a", "gorun --bind-to NUMA:overload-allowed a"},
		{"mpirun -N 1 a", "mpirun -pernode a", "mpirun --map-by ppr:1:node --allow-run-as-root --oversubscribe a"},
		{"mpirun --map-by ppr:2:socket --bind-to socket a", "mpirun -npersocket 2 a",
			"mpirun --map-by ppr:2:package a"},
		{"mpirun --map-by slot:PE=2 a", "mpirun --cpus-per-proc 2 a"},
		{"mpirun -x OMPI_MCA_btl=self,tcp a", "mpirun -mca btl self,tcp --mca plm_rsh_no_tree_spawn 0 a",
			"mpiexec -genv OMPI_MCA_btl self,tcp a",
			"mpiexec -genv OMPI_MCA_btl=self,tcp a", "mpirun --mca mca_base_env_list OMPI_MCA_btl=self,tcp a"},
		{"mpirun --rsh x --hostfile h --bind-to none a",
			"mpirun --mca plm_rsh_agent 'x : y' --mca orte_default_hostfile h --mca hwloc_base_binding_policy none a"},
		{"mpirun --timeout 9 --tag-output a", "MPIEXEC_TIMEOUT=9 mpiexec -l a",
			"mpiexec -timeout 9s -prepend-pattern '[%r] ' a", "mpirun --timeout 9 --output tag a"},
		{"mpirun --rankfile F a", "mpirun -rf F a", "mpirun --map-by rankfile:FILE=F a",
			"OMPI_MCA_orte_rankfile=F mpirun a", "mpirun --mca rmaps rank_file --mca rmaps_rank_file_path F a"},
		{"mpirun --hostfile F --map-by seq a", "mpirun --hostfile F --mca rmaps seq a", "mpirun --map-by seq:file=F a",
			"OMPI_MCA_rmaps=seq mpirun --hostfile F a", "mpirun --hostfile F --distribution arbitrary a"},
		{"mpirun --hostfile F -np 1 a : -np 1 b", "mpirun -np 1 --hostfile F a : --hostfile F -np 1 b"},
		{"mpirun --nolocal a", "mpirun -skip-launch-node a", "mpirun --map-by :nolocal a"},
		{"mpirun --cpu-list 1,0 --bind-to cpu-list:ordered a", "mpirun --map-by pe-list=1,0:ordered a"},
		{"mpirun --cpu-list 0-1 -np 1 a : -np 1 b", "mpirun -np 1 --map-by PE-LIST=1,0 a : -np 1 b"},
		{"mpiexec -membind interleave:0,1 a", "HYDRA_MEMBIND=interleave:0-1 mpiexec a"},
	} {
		want := mustParse(t, lines[0])
		for _, line := range lines[1:] {
			got := mustParse(t, line)
			if got.Environ = want.Environ; !reflect.DeepEqual(got, want) {
				t.Errorf("%s:\ngot  %+v\nwant %+v", line, got, want)
			}
		}
	}
}

func describePrograms(spec job.Spec) string {
	var programs []string
	for _, p := range spec.Programs {
		programs = append(programs, fmt.Sprintf("%d%q%v%s", p.Ranks, []string(p.Args), []string(p.Env), p.Dir))
	}
	return strings.Join(programs, " ")
}

func TestPrograms(t *testing.T) {
	for line, want := range map[string]string{
		"gorun -np 1 printf --log --mo 1 --r=16 -np 3 -h -- " +
			"''": `1["printf" "--log" "--mo" "1" "--r=16" "-np" "3" "-h" "--" ""][]`,
		"gorun -np 1 cut -d : -f 1 : -n 2 b":                          `1["cut" "-d" ":" "-f" "1"][] 2["b"][]`,
		"gorun -np 1 a : --np=2 b : -n3 c":                            `1["a"][] 2["b"][] 3["c"][]`,
		"gorun -np 1 a : -x A=1 -env B 2 -np 2 b":                     `1["a"][] 2["b"][A=1 B=2]`,
		"gorun -np 1 a : -x A=1 b -n 2":                               `1["a" ":" "-x" "A=1" "b" "-n" "2"][]`,
		"gorun -np 1 sort -t : -s -n : -x":                            `1["sort" "-t" ":" "-s" "-n" ":" "-x"][]`,
		"gorun --wdir d\xff a":                                        "0[\"a\"][]d\xff",
		"torchrun a : -np 2 b":                                        `0["a" ":" "-np" "2" "b"][]`,
		"mpiexec a : -env K v b":                                      `0["a"][] 0["b"][K=v]`,
		"gorun -x A=1 -wdir d -np 1 -x B=2 a : -np 2 -wdir e -x C= b": `1["a"][A=1 B=2]d 2["b"][A=1 C=]e`,
		"N_A=1 N_B=2 N=3 mpirun -x N_* a":                             `0["a"][N_A=1 N_B=2]`,
		"gorun -- -odd":                                               `0["-odd"][]`,
	} {
		if got := describePrograms(mustParse(t, line)); got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", line, got, want)
		}
	}
}

func TestMistakes(t *testing.T) {
	for line, want := range map[string]string{
		"gorun":                                    "no program to run",
		"gorun -np":                                "-np needs N",
		"gorun --log-dir --tag-output a":           "--log-dir needs DIR",
		"gorun -np a":                              "-np a: want a whole number",
		"gorun -np 0 a":                            "want a whole number from 1",
		"gorun -np 99999999999999999999 a":         "the limit is 1048576",
		"gorun -np 1000000 a : -np 1000000 b":      "the limit is 1048576",
		"gorun -np 1 a : -np 1":                    "no program follows the colon",
		"gorun --tag-ouptut a":                     "did you mean --tag-output?",
		"gorun --frobnicate a":                     "unknown flag --frobnicate: see gorun --help",
		"gorun --rdzv x a":                         "ambiguous: write one of --rdzv-backend",
		"gorun --tag-output=maybe a":               "a switch takes no value",
		"gorun --stream-policy fast a":             "want one of auto, default, dedicated, multi",
		"gorun --streams 33 a":                     "the limit is 32",
		"gorun --timeout -1 a":                     "not a duration",
		"gorun --backend-opt x a":                  "want KEY=VALUE",
		"gorun -x =1 a":                            "want a variable's name",
		"gorun --report '' a":                      "the value is empty",
		"gorun --cpu-set 3-1 a":                    "such as 0-3,8",
		"gorun --map-by ppr:2 a":                   "want ppr:N:UNIT",
		"gorun --map-by socket:span a":             `"span" is not supported`,
		"gorun --map-by :PE=2 --bind-to none a":    "--bind-to none rules out",
		"gorun --app /dev/zero":                    "at most 4 MiB",
		"gorun -H a,b --nnodes 2 a":                "use one or the other",
		"mpirun --cartofile f a":                   "--cartofile is not supported: place ranks with",
		"mpirun --mca rmaps mindist a":             "--mca rmaps mindist: this key is for Open MPI's own launcher",
		"mpirun -rf f --map-by seq a":              "conflicts with -rf f",
		"mpirun -rf f -N 2 a":                      "-N 2 conflicts with -rf f",
		"mpirun --bind-to cpu-list:ordered a":      "give it with --cpu-list",
		"mpiexec -bind-to user:0,x a":              "such as user:0+2,1+3",
		"mpiexec -membind nexttouch a":             "use firsttouch",
		"mpiexec -membind bind:0-9999999999 a":     "such as bind:0,1",
		"mpirun --hostfile f -np 1 --hostfile g a": "--hostfile g: it conflicts with --hostfile f",
		"mpirun --mca btl":                         "--mca needs KEY VALUE",
		"mpirun -N 1 a : -N 2 b":                   "-N 2: it conflicts with -N 1",
		"mpirun a : -N 2 b":                        "b cannot have a mapping or binding of its own",
		"mpirun -N 2 a : -np 1 b":                  "a needs -np",
		"mpirun --stdin all a":                     "gorun bcast",
		"torchrun -H a a":                          "torchrun starts nothing on other hosts",
		"torchrun --rdzv-conf password=x,y a":      "--rdzv-conf password=...: want KEY=VALUE",
		"torchrun --rdzv-endpoint host:port a":     "HOST:PORT with a port",
		"torchrun --nnodes 3:2 a":                  "MIN:MAX",
		"torchrun --nnodes 2 --node-rank 2 a":      "needs --nnodes 3",
		"torchrun --nnodes 2 --standalone a":       "this node alone",
		"torchrun -m --no-python a":                "cannot go with --no-python",
		"torchrun --tee 4 a":                       "or 3 (both)",
		"torchrun --signals-to-handle SIGFOO a":    "is no signal",
		"torchrun --logs-specs custom a":           "no Python plug-in",
		"PET_NPROC_PER_NODE=many torchrun a":       "PET_NPROC_PER_NODE=many: want a whole number",
		"PET_RDZV_BACKEND=zeus gorun -np 1 true":   "PET_RDZV_BACKEND=zeus: want static, c10d",
	} {
		if _, err := parse(t, line); job.ExitCode(err) != job.ExitUsage || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a usage error with %q", line, err, want)
		}
	}
}

func TestRequests(t *testing.T) {
	for line, want := range map[string]error{
		"gorun -np 2 -h": ErrHelp, "mpirun -V": ErrVersion,
		"torchrun --print-completion zsh": CompletionRequest{Shell: "zsh"},
	} {
		if _, err := parse(t, line); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", line, err, want)
		}
	}
}

func TestNoTwoFlagsShareAName(t *testing.T) {
	seen := map[string]bool{}
	for _, f := range newParser().flags {
		for name := range strings.FieldsSeq(f.names) {
			if seen[key(name)] {
				t.Errorf("%s is in the table twice", name)
			}
			seen[key(name)] = true
		}
	}
}

func TestComplete(t *testing.T) {
	subcommands := []Subcommand{{Name: "plugin", Words: []string{"list", "check"}}, {Name: "ps"}}
	for line, want := range map[string]string{
		"p":                         "plugin ps",
		"plugin c":                  "check",
		"-np 2 --stream":            "--stream-policy --streams",
		"--backend ''":              "auto nccl shm",
		"--mpi = pm":                "pmi pmix",
		"--placement =":             "auto plugin rank",
		"-H a : 2 --mca k v --shar": "--share-devices",
		"--hostfile ''":             "",
		"-np 2 ./program --str":     "",
	} {
		words, _ := shellquote.Split(line)
		if got := strings.Join(Complete(words, subcommands, []string{"nccl", "shm"}), " "); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

// FuzzParse checks that any command line gives a job with a program, or a usage error.
func FuzzParse(f *testing.F) {
	for _, flag := range newParser().flags {
		f.Add(flag.name() + "\x001\x00a\x00b")
	}
	f.Add("--map-by\x00ppr:2:numa:pe=2\x00a\x00:\x00-np\x002\x00-H\x00h\x00b")
	f.Fuzz(func(t *testing.T, line string) {
		if strings.Contains(line, "app") || strings.Contains(line, "configfile") {
			t.Skip("it would read a file")
		}
		words := strings.Split(line, "\x00")
		Complete(words, nil, nil)
		spec, err := Parse(Invocation{Args: append([]string{"gorun"}, words...)})
		if err == nil && len(spec.Programs[0].Args) == 0 ||
			err != nil && !isRequest(err) && job.ExitCode(err) != job.ExitUsage {
			t.Errorf("got %+v, %v", spec, err)
		}
	})
}

func TestHelpShowsTheValuesThatFlagsTake(t *testing.T) {
	for _, f := range newParser().flags {
		choices := strings.Join(f.set.choices, "|")
		if len(strings.Fields(f.args)) != f.set.arity || choices != "" && choices != f.args {
			t.Errorf("%s takes %d values %s, but its help says %q", f.name(), f.set.arity, choices, f.args)
		}
	}
}
