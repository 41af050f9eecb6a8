package plan_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"

	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/testutil/fakesysfs"
	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/cmdline"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/place"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/rankenv"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/survey"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// specOf reads a shell command: variables, and then the launcher with its arguments.
func specOf(t *testing.T, m *fakesysfs.Machine, line string) *job.Spec {
	t.Helper()
	words, err := shellquote.Split(line)
	if err != nil {
		t.Fatal(err)
	}
	start := slices.IndexFunc(words, func(word string) bool { return !strings.Contains(word, "=") })
	spec, err := cmdline.Parse(cmdline.Invocation{Args: words[start:],
		Environ: append(words[:start:start], m.Variable()), Dir: "/"})
	if err != nil {
		t.Fatalf("%s: %v", line, err)
	}
	return &spec
}

// launchesOf plans a job on hosts that are all like m, and returns its ranks in order.
func launchesOf(t *testing.T, spec *job.Spec, hosts ...job.Host) ([]jobplan.Launch, jobplan.Plan, error) {
	t.Helper()
	found, err := new(survey.Surveyor).Take(t.Context(), spec, os.Environ())
	if err != nil {
		return nil, jobplan.Plan{}, err
	}
	nodes := []jobplan.Node{{Survey: found}}
	if len(hosts) > 0 {
		nodes = nil
	}
	for _, host := range hosts {
		nodes = append(nodes, jobplan.Node{Host: host, Survey: found})
	}
	p, err := place.Ranks(spec, nodes)
	if err != nil {
		return nil, p, err
	}
	all := make([]jobplan.Launch, p.Size)
	for node := range nodes {
		attempt := jobplan.Attempt{JobID: "id", Number: 2, Restarts: 1, MasterAddr: "addr", MasterPort: 7}
		launches, err := rankenv.Launches(spec, &p, attempt,
			rankenv.Site{Node: node, Survey: found, Socket: "@socket", Environ: os.Environ()})
		if err != nil {
			return nil, p, err
		}
		for _, launch := range launches {
			all[launch.Rank] = launch
		}
	}
	return all, p, nil
}

// outcome is what each rank shows, or the error.
func outcome(launches []jobplan.Launch, err error, show func(l *jobplan.Launch) string) string {
	if err != nil {
		return fmt.Sprintf("exit %d: %v", job.ExitCode(err), err)
	}
	shown := make([]string, len(launches))
	for i := range launches {
		shown[i] = show(&launches[i])
	}
	return strings.Join(shown, " ")
}

// matches takes a want that holds ... as the start of the text and a later part of it.
func matches(got, want string) bool {
	start, part, partial := strings.Cut(want, "...")
	return got == want || partial && strings.HasPrefix(got, start) && strings.Contains(got, part)
}

func TestPlacement(t *testing.T) {
	plain, gpus := fakesysfs.New(t).CPUs(2, 2), fakesysfs.New(t).Add(discover.NVIDIA, 2)
	slots := []job.Host{{Name: "a", Slots: 3}, {Name: "b", Slots: 1}, {Name: "c", Slots: 2, MaxSlots: 2}}
	bare := []job.Host{{Name: "a"}, {Name: "b"}}
	for _, c := range []struct {
		machine    *fakesysfs.Machine
		hosts      []job.Host
		line, want string // the node of each rank
	}{
		{plain, nil, "gorun", "0"},
		{gpus, nil, "gorun", "0 0"},
		{gpus, nil, "CUDA_VISIBLE_DEVICES=1 mpirun", "0"},
		{gpus, nil, "torchrun", "0"},
		{gpus, nil, "torchrun --nproc-per-node auto", "0 0"},
		{plain, nil, "torchrun --nproc-per-node auto --cpu-set 0-2", "0 0 0"},
		{plain, nil, "torchrun --nproc-per-node gpu", "exit 2: ...shows none"},
		{plain, nil, "gorun -np 5000", "exit 2: 5000 ranks are too many: the limit on ..."},
		{plain, nil, "mpirun -np 5 --nooversubscribe", "exit 2: ...is 4 (its slots"},
		{plain, nil, "gorun -np 2 --stdin 2", "exit 2: ...last rank is 1"},
		{plain, slots, "gorun", "0 0 0 1 2 2"},
		{plain, slots, "gorun -np 2", "0 0"},
		{plain, slots, "gorun -np 9", "0 0 0 0 0 1 1 2 2"},
		{plain, slots, "gorun --map-by node", "0 1 2 0 2 0"},
		{plain, slots, "gorun -np 2 --map-by node", "0 1"},
		{plain, slots, "gorun -np 4 --rank-by node", "0 1 0 0"},
		{plain, slots, "gorun -N 1", "0 1 2"},
		{plain, slots, "gorun -N 2 -np 3", "0 0 1"},
		{plain, slots, "gorun -N 1 -np 4", "exit 2: ...the limit on these 3 nodes is 3"},
		{plain, slots, "gorun -np 4 --map-by node --rank-by slot", "0 0 1 2"},
		{plain, slots, "gorun -ppn 1 -np 4", "0 1 2 0"},
		{plain, slots, "gorun -ppn 1 -np 9", "exit 2: ...the limit on c is 2 (its max_slots)"},
		{plain, nil, "torchrun --nproc-per-node 4 -np 2", "exit 2: -np asks for 2 ranks, but ...makes 4"},
		{plain, bare, "PET_NNODES=2 PET_NPROC_PER_NODE=2 gorun -np 3", "exit 2: -np asks for 3 ranks, but ...makes 4"},
		{plain, bare, "gorun --nnodes 2 --nproc-per-node 2 -np 4", "0 0 1 1"},
		{plain, bare, "gorun", "0 1"},
		{plain, bare, "gorun -np 5", "0 0 0 1 1"},
		{plain, bare, "gorun --map-by ppr:1:socket", "0 0 1 1"},
		{plain, bare, "gorun --nnodes 2 -np 1", "exit 2: ...without one"},
		{gpus, bare, "gorun", "0 0 1 1"},
		{gpus, bare, "gorun -np 2", "0 1"},
	} {
		launches, _, err := launchesOf(t, specOf(t, c.machine, c.line+" true"), c.hosts...)
		if got := outcome(launches, err,
			func(l *jobplan.Launch) string { return l.Getenv("GORUN_NODE_RANK") }); !matches(got, c.want) {
			t.Errorf("%s on %v: got %q, want %q", c.line, c.hosts, got, c.want)
		}
	}
}

func TestBinding(t *testing.T) {
	plain, gpus := fakesysfs.New(t).CPUs(2, 4), fakesysfs.New(t).CPUs(2, 4).Add(discover.NVIDIA, 4)
	const cores = "gorun -np 4 --cpu-set 0-7 " // without the second threads
	for _, c := range []struct{ line, plain, gpus string }{
		{line: "gorun -np 2", plain: " "},
		{line: "gorun -np 2 --cpu-set 1,99", plain: "1 1"},
		{line: "gorun --cpu-set 99", plain: "exit 2: ...has none of the CPUs"},
		{cores + "--bind-to core", "0 1 2 3", "0 1 4 5"},
		{line: cores + "--bind-to numa", plain: "0-3 0-3 4-7 4-7"},
		{line: cores + "--bind-to exclusive", plain: "0-1 2-3 4-5 6-7"},
		{line: cores + "--map-by socket", plain: "0-3 4-7 0-3 4-7"},
		{line: cores + "--map-by socket --bind-to core", plain: "0 4 1 5"},
		{line: cores + "--map-by ppr:2:socket --bind-to core", plain: "0 1 4 5"},
		{line: cores + "--map-by slot:PE=2", plain: "0-1 2-3 4-5 6-7"},
		{line: cores + "--map-by socket --rank-by core --bind-to core", plain: "0 1 4 5"},
		{line: "mpiexec -n 3 -bind-to socket", plain: "0-3,8-11 4-7,12-15 0-3,8-11"},
		{line: "HYDRA_BINDING=socket mpirun -n 3", plain: "0-3,8-11 4-7,12-15 0-3,8-11"},
		{line: "mpirun -np 1 --cpu-set 1,5", plain: "1,5,9,13"},
		{line: "mpirun -np 1 --cpu-set 1,2 --use-hwthread-cpus", plain: "1,8"},
		{line: "mpirun -np 1 --cpu-set 8", plain: "exit 2: ...counts the 8 cores"},
		{line: cores + "--numa-binding core-complex", plain: "0-1 2-3 4-5 6-7"},
		{line: cores + "--map-by slot:PE=3", plain: "exit 2: ...need more than the 8"},
		{cores + "--map-by core --bind-to socket", "0-3 0-3 0-3 0-3", "0-3 0-3 4-7 4-7"},
		{line: "gorun -np 2 --bind-to core", plain: "0,8 1,9"},
		{line: "gorun -np 2 --map-by hwthread", plain: "0 8"},
		{line: "gorun -np 2 --bind-to hwthread:2", plain: "0,8 1,9"},
		{line: "gorun -np 3 --cpu-set 0,1,8 --bind-to hwthread", plain: "0 1 8"},
		{line: "gorun -np 3 --cpu-set 0,1 --bind-to core", plain: "0 1 0"},
		{line: "gorun -np 3 --cpu-set 0,1 --bind-to exclusive", plain: "0 0 1"},
		{"CUDA_VISIBLE_DEVICES=3,0 gorun -np 2 --cpu-set 0-7 --numa-binding node", "0-3 4-7", "4-7 0-3"},
		{line: "gorun -np 4 --cpu-set 0-3 --bind-to core", plain: "0 1 2 3"},
	} {
		if c.gpus == "" {
			c.gpus = c.plain
		}
		for machine, want := range map[*fakesysfs.Machine]string{plain: c.plain, gpus: c.gpus} {
			launches, _, err := launchesOf(t, specOf(t, machine, c.line+" true"))
			if got := outcome(launches, err,
				func(l *jobplan.Launch) string { return textio.Ranges(l.CPUs) }); !matches(got, want) {
				t.Errorf("%s (GPUs: %t): got %q, want %q", c.line, machine == gpus, got, want)
			}
		}
	}
}

func TestVariables(t *testing.T) {
	m := fakesysfs.New(t).Add(discover.NVIDIA, 4)
	const outer = "RANK=9 MASTER_PORT=9 TORCHELASTIC_RUN_ID=x TORCHELASTIC_USE_AGENT_STORE=True PMI_FD=9 " +
		"OMPI_COMM_WORLD_RANK=9 OMPI_MCA_pml=gorun.. "
	// Each case gives variables of the last of four ranks on two nodes; NAME alone must be unset.
	for line, want := range map[string]string{
		"gorun": "RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 GROUP_RANK=1 MASTER_ADDR=addr MASTER_PORT=7 " +
			"TORCHELASTIC_RESTART_COUNT=1 " +
			"TORCHELASTIC_RUN_ID=id OMPI_COMM_WORLD_RANK=3 MPI_LOCALRANKID=1 PMI_SIZE=4 GORUN_DEVICE=1 " +
			"GORUN_SOCKET=@socket " +
			"OMP_NUM_THREADS TORCH_NCCL_ASYNC_ERROR_HANDLING CUDA_VISIBLE_DEVICES SLURM_PROCID",
		"torchrun": "RANK=3 OMP_NUM_THREADS=1 TORCH_NCCL_ASYNC_ERROR_HANDLING=1 " +
			"TORCHELASTIC_RUN_ID=none OMPI_COMM_WORLD_RANK PMI_SIZE",
		"OMP_NUM_THREADS=5 torchrun": "OMP_NUM_THREADS=5",
		"MASTER_PORT=5 mpirun": "OMPI_COMM_WORLD_LOCAL_RANK=1 GORUN_RANK=3 MASTER_PORT=5 RANK LOCAL_RANK " +
			"MASTER_ADDR TORCHELASTIC_RUN_ID",
		"gorun --mpi none":             "RANK=3 OMPI_COMM_WORLD_RANK PMI_SIZE",
		"gorun -x MASTER_PORT=5":       "MASTER_PORT=5",
		outer + "gorun":                "RANK=3 MASTER_PORT=7 TORCHELASTIC_USE_AGENT_STORE=False PMI_FD OMPI_MCA_pml",
		outer + "mpirun":               "RANK MASTER_PORT TORCHELASTIC_USE_AGENT_STORE OMPI_COMM_WORLD_RANK=3",
		outer + "torchrun":             "OMPI_COMM_WORLD_RANK PMI_FD",
		"GORUN_TOKEN=secret gorun":     "GORUN_TOKEN",
		"A=1 B=2 mpiexec -genvlist A":  "A=1 B",
		"SLURM_JOB_ID=1 gorun":         "SLURM_PROCID=3 SLURM_LOCALID=1 SLURM_NTASKS=4",
		"gorun --virtual-local-rank":   "CUDA_VISIBLE_DEVICES=1 LOCAL_RANK=0 GORUN_DEVICE=0 GORUN_LOCAL_RANK=1",
		"CUDA_VISIBLE_DEVICES=2 gorun": "CUDA_VISIBLE_DEVICES=2 GORUN_DEVICE=0",
		"CUDA_VISIBLE_DEVICES=GPU-a3,GPU-a0 gorun --virtual-local-rank": "CUDA_VISIBLE_DEVICES=GPU-a0",
	} {
		launches, _, err := launchesOf(t, specOf(t, m, line+" -np 4 true"), job.Host{Name: "a"}, job.Host{Name: "b"})
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		for pair := range strings.FieldsSeq(want) {
			name, wanted, wantSet := strings.Cut(pair, "=")
			if value, set := job.Strings(launches[3].Env).LookupEnv(name); value != wanted || set != wantSet {
				t.Errorf("%s: %s is %q (set: %t), want %s", line, name, value, set, pair)
			}
		}
	}
}

func TestHostKeepsItsOwnVariables(t *testing.T) {
	t.Setenv("SSH_CONNECTION", "here")
	t.Setenv("HIP_VISIBLE_DEVICES", "1")
	t.Setenv("ONLY_HERE", "1")
	spec := specOf(t, fakesysfs.New(t),
		"SSH_CONNECTION=there SLURMD_NODENAME=there HIP_VISIBLE_DEVICES=0 ROCR_VISIBLE_DEVICES=2 gorun true")
	spec.Origin = "another host"
	launches, _, err := launchesOf(t, spec)
	got := outcome(launches, err, func(l *jobplan.Launch) string {
		return strings.Join([]string{l.Getenv("SSH_CONNECTION"), l.Getenv("HIP_VISIBLE_DEVICES"),
			l.Getenv("ROCR_VISIBLE_DEVICES"), l.Getenv("ONLY_HERE")}, ",")
	})
	if got != "here,1,2," || launches[0].Getenv("SLURMD_NODENAME") == "there" {
		t.Errorf("got %q in %v", got, launches)
	}
}

func TestRoutes(t *testing.T) {
	m := fakesysfs.New(t)
	show := func(r jobplan.Route) string {
		return fmt.Sprint(map[bool]string{true: "console"}[r.Console], "|", r.Tag, "|", r.File, "|", r.FilterFile)
	}
	// Each case gives the stdout and stderr of rank 3, which is local rank 1 of node 1.
	for line, want := range map[string][2]string{
		"gorun": {"console|||", "console|||"},
		"gorun --tag-output --log-dir l": {"console|[3] |/l/id/attempt_2/3/stdout.log|",
			"console|[3] |/l/id/attempt_2/3/stderr.log|"},
		"torchrun --log-dir l": {"console|||", "console|||"},
		"torchrun --log-dir l -t 1 -r 3": {"console|[default1]:|/l/none_id-1/attempt_2/1/stdout.log|",
			"||/l/none_id-1/attempt_2/1/stderr.log|"},
		"torchrun --log-dir l -r 0:3,1:2": {"console|||", "||/l/none_id-1/attempt_2/1/stderr.log|"},
		"torchrun --local-ranks-filter 0": {"|||", "|||"},
		"mpirun --output-filename o": {"console||/o/1/rank.3/stdout|",
			"console||/o/1/rank.3/stderr|"},
		"mpiexec -outfile-pattern '/o/${rank}%%.%r' -l": {"|[3] |/o/${rank}%.3|", "console|[3] ||"},
		"torchrun --log-dir l --rdzv-id ../x -t 1 --role r --log-line-prefix-template '$role_name/${rank} ' " +
			"--duplicate-stdout-filters a": {
			"console|r/3 |/l/.._x_id-1/attempt_2/1/stdout.log|/l/.._x_id-1/attempt_2/filtered_stdout.log",
			"console|||"},
	} {
		launches, _, err := launchesOf(t, specOf(t, m, line+" -np 4 true"), job.Host{Name: "a"}, job.Host{Name: "b"})
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		if got := [2]string{show(launches[3].Stdout), show(launches[3].Stderr)}; got != want {
			t.Errorf("%s:\ngot  %q\nwant %q", line, got, want)
		}
	}
}

func TestBackendChoice(t *testing.T) {
	two := jobplan.Devices{Vendor: "v", List: make([]jobplan.Device, 2)}
	best := jobplan.Backend{Name: "best", Priority: 50, Devices: two}
	local := jobplan.Backend{Name: "local", Priority: 20, Devices: two, SingleNode: true, SharesDevices: true}
	both, none := jobplan.Node{Survey: jobplan.Survey{Hostname: "a", Devices: two,
		Backends: []jobplan.Backend{best, local}}}, jobplan.Node{Survey: jobplan.Survey{Hostname: "b"}}
	for _, c := range []struct {
		flags string
		nodes []jobplan.Node
		want  string
	}{
		{"", []jobplan.Node{none}, "shm [] "},
		{"", []jobplan.Node{both}, "best [local shm] "},
		{"", []jobplan.Node{both, both}, "best [shm] "},
		{"-np 3 --share-devices", []jobplan.Node{both}, "local [shm] "},
		{"-np 3", []jobplan.Node{both},
			"shm [] best needs a device for each of the 3 ranks on a, which shows 2: run fewer ranks"},
		{"", []jobplan.Node{none, both}, "shm [] best has no plugin or no device on b"},
		{"--backend shm", []jobplan.Node{none}, "shm [] "},
		{"--backend local", []jobplan.Node{both}, "local [] "},
		{"--backend local -np 3", []jobplan.Node{both}, "backend local needs ...or add --share-devices"},
		{"--backend local", []jobplan.Node{both, both}, "backend local works within one node..."},
	} {
		p, err := place.Ranks(specOf(t, fakesysfs.New(t), "gorun "+c.flags+" true"), c.nodes)
		got := fmt.Sprint(p.Backend, " ", p.Fallbacks, " ", p.Unused)
		if err != nil {
			got = err.Error()
		}
		if !matches(got, c.want) {
			t.Errorf("%q on %d nodes: got %q, want %q", c.flags, len(c.nodes), got, c.want)
		}
	}
}

func TestEachAttemptHasANewPort(t *testing.T) {
	spec, last := specOf(t, fakesysfs.New(t), "gorun true"), 0
	var surveyor survey.Surveyor
	for range 20 {
		found, err := surveyor.Take(t.Context(), spec, os.Environ())
		if err != nil || found.PortError != "" || found.Port == last || found.Port < 1024 {
			t.Fatalf("after port %d: %+v, %v", last, found, err)
		}
		last = found.Port
		surveyor.Spend()
	}
}

func TestAnyBytesReachTheRank(t *testing.T) {
	spec := specOf(t, fakesysfs.New(t), "gorun true")
	spec.Programs[0].Args = append(spec.Programs[0].Args, "\xff\xfe", "", "é")
	spec.Environ = append(spec.Environ, "LATIN1=caf\xe9")
	sent, err := json.Marshal(spec)
	var received job.Spec
	if err != nil || json.Unmarshal(sent, &received) != nil {
		t.Fatalf("%s, %v", sent, err)
	}
	launches, _, err := launchesOf(t, &received)
	if err != nil || !slices.Equal(launches[0].Args, spec.Programs[0].Args) ||
		launches[0].Getenv("LATIN1") != "caf\xe9" {
		t.Errorf("got %+v, %v", launches, err)
	}
}
