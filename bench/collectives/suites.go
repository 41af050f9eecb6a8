package main

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

//go:embed peers
var sources embed.FS

// suite is a set of programs that run side by side. The first is gorun's.
type suite struct {
	name        string
	programs    []program
	comparisons []comparison
}

// program is one library with one choice of settings.
type program struct {
	name string
	// peer names the library. Its time in a table is that of its best settings.
	peer    string
	environ []string
	command []string
}

// comparison is one table: an operation of gorun's against the fastest of some peers.
type comparison struct {
	title, operation string
	// peers is a prefix of their names.
	peers  string
	target target
}

// mpi is an installed MPI library, with peers/mpi.c built for it.
type mpi struct {
	name, compiler, launcher string
	// prefix is that of a conda environment.
	prefix string
	binary string
}

func (m mpi) isOpen() bool { return strings.HasPrefix(m.name, "Open MPI") }

// bench holds what the suites are made from.
type bench struct {
	options
	mpis         []mpi
	python, gloo string
	cpus         []string
}

// prepare builds the peers' programs, and returns the chosen suites and the peers that are not installed.
func prepare(ctx context.Context, o options) (suites []suite, absent []string, err error) {
	b := &bench{options: o}
	for _, path := range []*string{&b.gorun, &b.worker, &b.peers, &b.work} {
		if *path, err = filepath.Abs(*path); err != nil {
			return nil, nil, err
		}
	}
	if b.cpus, err = cores(); err != nil {
		return nil, nil, err
	}
	if len(b.cpus) < 2 || slices.Contains(b.suites, "eight") && len(b.cpus) < 8 {
		return nil, nil, fmt.Errorf("%d cores are too few: the suite eight needs 8, and the others 2", len(b.cpus))
	}
	if b.suites == nil {
		b.suites = []string{"pair", "crowd"}
		if len(b.cpus) >= 8 {
			b.suites = append(b.suites, "eight")
		}
		if b.hosts != nil {
			b.suites = append(b.suites, "nodes")
		}
	}
	if slices.Contains(b.suites, "nodes") && len(b.hosts) != 2 {
		return nil, nil, errors.New("the nodes suite needs two hosts: give -hosts A,B")
	}
	if absent, err = b.buildPeers(ctx); err != nil {
		return nil, nil, err
	}
	for _, name := range b.suites {
		define := map[string]func() suite{"pair": b.pair, "eight": b.eight, "crowd": b.crowd, "nodes": b.nodes}[name]
		if define == nil {
			return nil, nil, fmt.Errorf("there is no suite %q: choose pair, eight, crowd or nodes", name)
		}
		s := define()
		s.comparisons = slices.DeleteFunc(s.comparisons, func(c comparison) bool {
			return b.operations != nil && !slices.Contains(b.operations, c.peerOperation())
		})
		if len(s.comparisons) > 0 {
			suites = append(suites, s)
		}
	}
	if len(suites) == 0 {
		return nil, nil, fmt.Errorf("these suites have none of the operations %q: see -help", b.operations)
	}
	return suites, absent, nil
}

// cores returns one CPU of each core that this process may use.
func cores() (cpus []string, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for cpu := range 64 * len(allowed) {
		if !allowed.IsSet(cpu) {
			continue
		}
		core, err := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu))
		if err != nil || !seen[string(core)] {
			cpus, seen[string(core)] = append(cpus, fmt.Sprint(cpu)), true
		}
	}
	return cpus, nil
}

func (b *bench) buildPeers(ctx context.Context) (absent []string, err error) {
	if err := os.MkdirAll(b.work, 0o755); err != nil {
		return nil, err
	}
	for _, name := range []string{"mpi.c", "gloo.py"} {
		text, err := sources.ReadFile("peers/" + name)
		if err = errors.Join(err, os.WriteFile(filepath.Join(b.work, name), text, 0o644)); err != nil {
			return nil, err
		}
	}
	conda := func(name, folder string) mpi {
		prefix := filepath.Join(b.peers, folder)
		return mpi{name: name, compiler: prefix + "/bin/mpicc", launcher: prefix + "/bin/mpiexec", prefix: prefix}
	}
	for i, m := range []mpi{
		{name: "Open MPI 4", compiler: "mpicc.openmpi", launcher: "mpirun.openmpi"}, conda("Open MPI 5", "ompi5"),
		{name: "MPICH 4", compiler: "mpicc.mpich", launcher: "mpiexec.mpich"}, conda("MPICH 5", "mpich5"),
	} {
		if _, err := exec.LookPath(m.compiler); err != nil {
			absent = append(absent, m.name)
			continue
		}
		m.binary = filepath.Join(b.work, fmt.Sprint("collectives-mpi-", i))
		cmd := exec.CommandContext(ctx, m.compiler, "-O2", "-Wall", "-Wextra", "-Werror",
			"-o", m.binary, filepath.Join(b.work, "mpi.c"))
		if m.prefix != "" {
			cmd.Args = append(cmd.Args, "-Wl,-rpath,"+m.prefix+"/lib", "-Wl,--allow-shlib-undefined")
			cmd.Env = append(os.Environ(), "OMPI_CC=gcc", "MPICH_CC=gcc")
		}
		if output, err := cmd.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("build the program for %s: %w\n%s", m.name, err, output)
		}
		b.mpis = append(b.mpis, m)
	}
	b.gloo = filepath.Join(b.work, "gloo.py")
	b.python, err = exec.LookPath(filepath.Join(b.peers, "torch/bin/python"))
	if err != nil && slices.Contains(b.suites, "nodes") {
		absent = append(absent, "Gloo")
	}
	return absent, nil
}

func (c comparison) peerOperation() string { return strings.TrimSuffix(c.operation, "-heap") }

// pinned returns a command that starts so many ranks, each on a core of its own. The
// launchers' own binding would put two on one core where two nodes are one machine.
func (b *bench) pinned(launcher []string, binary string, ranks int) []string {
	command := slices.Clone(launcher)
	for _, cpu := range b.cpus[:ranks] {
		command = append(command, "-np", "1", "taskset", "-c", cpu, binary, ":")
	}
	return command[:len(command)-1]
}

// openMPI returns the start of a command that uses one transport between ranks.
func openMPI(m mpi, transport string, more ...string) []string {
	if transport == "sm" && m.name == "Open MPI 4" {
		transport = "vader"
	}
	command := []string{m.launcher, "--allow-run-as-root", "--bind-to", "none",
		"--mca", "pml", "ob1", "--mca", "btl", "self," + transport}
	return append(command, more...)
}

// otherCopying is a library's other choice about copying by system call, which is faster at some sizes.
var otherCopying = map[string]struct{ name, variable string }{
	"Open MPI 4": {"no CMA", "OMPI_MCA_btl_vader_single_copy_mechanism=none"},
	"Open MPI 5": {"no CMA", "OMPI_MCA_smsc=^cma"},
	"MPICH 5":    {"CMA", "MPIR_CVAR_CH4_CMA_ENABLE=1"},
}

func (b *bench) pair() suite  { return b.oneNode("pair", 2) }
func (b *bench) eight() suite { return b.oneNode("eight", 8) }

func (b *bench) oneNode(name string, ranks int) suite {
	own := program{name: "gorun", command: b.pinned([]string{b.gorun, "--backend", "shm"}, b.worker, ranks)}
	s := suite{name: name, programs: []program{own}}
	for _, m := range b.mpis {
		launcher := []string{m.launcher}
		if m.isOpen() {
			launcher = openMPI(m, "sm")
		}
		p := program{name: m.name, peer: m.name, command: b.pinned(launcher, m.binary, ranks)}
		s.programs = append(s.programs, p)
		if other, ok := otherCopying[m.name]; ok {
			p.name, p.environ = m.name+", "+other.name, []string{other.variable}
			s.programs = append(s.programs, p)
		}
	}
	s.comparisons = []comparison{{title: fmt.Sprintf("allreduce, %d ranks, shared heap", ranks),
		operation: "allreduce-heap", target: target{Each: 1.5, Mean: 2.5}}}
	for _, operation := range []string{"allreduce", "allgather", "reducescatter", "broadcast", "sendrecv"} {
		s.comparisons = append(s.comparisons, comparison{title: fmt.Sprintf("%s, %d ranks, slices", operation, ranks),
			operation: operation, target: target{Each: 0.95, Mean: 1.5}})
	}
	return s
}

// crowd leaves out MPICH, which does not yield its core while it waits.
func (b *bench) crowd() suite {
	onTwoCores := func(launcher []string, binary string) []string {
		return slices.Concat([]string{"taskset", "-c", strings.Join(b.cpus[:2], ",")}, launcher,
			[]string{"-np", "8", binary})
	}
	s := suite{
		name:     "crowd",
		programs: []program{{name: "gorun", command: onTwoCores([]string{b.gorun, "--backend", "shm"}, b.worker)}},
		comparisons: []comparison{{title: "allreduce, 8 ranks on 2 cores, slices",
			operation: "allreduce", target: target{Mean: 1.5}}},
	}
	for _, m := range b.mpis {
		if m.isOpen() {
			launcher := openMPI(m, "sm", "--oversubscribe", "--mca", "mpi_yield_when_idle", "1")
			s.programs = append(s.programs,
				program{name: m.name, peer: m.name, command: onTwoCores(launcher, m.binary)})
		}
	}
	return s
}

func (b *bench) nodes() suite {
	hosts := b.hosts[0] + ":1," + b.hosts[1] + ":1"
	gorun := slices.Concat([]string{b.gorun, "--backend", "shm", "-H", hosts}, b.gorunArgs)
	mpiArgs := append([]string{"-H", hosts}, b.mpiArgs...)
	var glooArgs []string
	if b.network != "" {
		gorun = append(gorun, "--interface", b.network)
		mpiArgs = append(mpiArgs, "--mca", "btl_tcp_if_include", b.network)
		glooArgs = []string{"-x", "GLOO_SOCKET_IFNAME=" + b.network}
	}
	s := suite{
		name:     "nodes",
		programs: []program{{name: "gorun", command: b.pinned(gorun, b.worker, 2)}},
		comparisons: []comparison{
			{title: "allreduce, 2 nodes, against Open MPI over TCP",
				operation: "allreduce", peers: "Open MPI", target: target{Each: 0.95, Mean: 1.2}},
			{title: "allreduce, 2 nodes, against Gloo", operation: "allreduce", peers: "Gloo", target: target{Each: 1}},
		},
	}
	for _, m := range b.mpis {
		if !m.isOpen() {
			continue
		}
		launcher := openMPI(m, "tcp", mpiArgs...)
		if m.prefix != "" {
			launcher = append(launcher, "--prefix", m.prefix)
		}
		s.programs = append(s.programs, program{name: m.name, peer: m.name, command: b.pinned(launcher, m.binary, 2)})
	}
	if b.python != "" {
		// Gloo works on threads of its own, so it gets every core.
		command := slices.Concat(gorun, glooArgs, []string{"-np", "2", b.python, b.gloo})
		s.programs = append(s.programs, program{name: "Gloo", peer: "Gloo", command: command})
	}
	return s
}
