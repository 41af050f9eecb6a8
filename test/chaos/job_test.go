package chaos

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

// way is how a job's agents start.
type way string

const (
	overSSH      way = "ssh"
	underSlurm   way = "srun"
	atRendezvous way = "c10d"
	throughEtcd  way = "etcd"
)

var ways = []way{overSSH, underSlurm, atRendezvous, throughEtcd}

// meets reports whether each node has a gorun of its own, which the test starts as a scheduler would.
func (w way) meets() bool { return w != overSSH && w != underSlurm }

// Each node has these small disks of its own in the job's folder.
const scratchDisk, logDisk = "scratch", "logs"

// job is a scenario under way.
type job struct {
	scenario
	t          *testing.T
	gorun, dir string
	nodes      []string
	goruns     []*started
	step       step
	// judged is the number of the first attempt whose end checkBlame has not seen.
	judged int
	lost   []loss
}

// started is a gorun that the test has started.
type started struct {
	host  string
	cmd   *exec.Cmd
	ended chan struct{}
}

func startJob(t *testing.T, s scenario, gorun string, nodes []string) *job {
	j := &job{scenario: s, t: t, gorun: gorun, nodes: nodes, step: s.steps[0]}
	t.Log(s)
	if !s.spare {
		j.nodes = nodes[:workers]
	}
	j.dir = filepath.Join(os.Getenv("BED"), "shared", filepath.Base(t.Name()))
	t.Cleanup(j.cleanUp)
	for _, disk := range []string{scratchDisk, logDisk} {
		j.must(os.MkdirAll(filepath.Join(j.dir, disk), 0o700))
		for _, node := range j.nodes {
			j.run("on", node, "mount", "-t", "tmpfs", "-o", fmt.Sprint("size=", diskSize), disk, disk)
		}
	}
	if !s.way.meets() {
		j.start(nodes[0])
		return j
	}
	for i, node := range j.nodes {
		if i == workers {
			j.awaitSteady() // so that it is the spare
		}
		j.start(node)
	}
	return j
}

// start starts a gorun on a node, or for it on the login node.
func (j *job) start(host string) {
	var before []string
	if !j.onLogin {
		before = []string{"on", host}
	}
	args := []string{
		j.gorun, "--max-restarts", "100", "--backoff", "0", "--grace", grace.String(), "--log-dir", logDisk,
		"--node-timeout", nodeTimeout.String(), "--collective-timeout", (2 * *nodeTimeout).String(),
		"-x", "TMPDIR=" + filepath.Join(j.dir, scratchDisk),
	}
	list, perNode := strings.Join(j.nodes, ","), strconv.Itoa(ranksPerNode)
	spares := []string{"-N", perNode, "--spares", strconv.Itoa(len(j.nodes) - workers)}
	switch j.way {
	case overSSH:
		args = slices.Concat(args, spares, []string{"-H", list})
	case underSlurm: // salloc would kill a child that stops
		args = append(args, spares...)
		before = slices.Concat([]string{"salloc", "--quiet", "--no-kill", "--nodelist", list,
			"--ntasks-per-node", perNode, "sh", "-c", `"$@"; exit`, "sh"}, before)
	default:
		size := strconv.Itoa(workers)
		if j.elastic {
			size = strconv.Itoa(workers-1) + ":" + size
		}
		endpoint := j.nodes[0]
		if j.way == throughEtcd {
			endpoint = etcdURL
		}
		args = append(args, "--nnodes", size, "--nproc-per-node", perNode, "--no-python", "--tee", "3",
			"--rdzv-backend", string(j.way), "--rdzv-endpoint", endpoint, "--rdzv-id", filepath.Base(j.dir))
	}
	args = append(args, check(os.Executable()), rankCommand)
	for trait, has := range map[string]bool{"collective": j.collective, "stubborn": j.stubborn} {
		if has {
			args = append(args, trait)
		}
	}
	// The mark goes on only here, so that it finds the job's processes and not salloc's.
	script := `echo $$ >pid.$0; exec env SCRIPT_MARK="$PWD" "$@" >>out.$0 2>>err.$0`
	args = slices.Concat(before, []string{"sh", "-c", script, host}, args)
	g := &started{host: host, cmd: exec.Command(args[0], args[1:]...), ended: make(chan struct{})}
	g.cmd.Dir, g.cmd.Env = j.dir, append(os.Environ(), "GORUN_TOKEN=chaos", "PWD="+j.dir)
	g.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	j.must(g.cmd.Start())
	go func() { _ = g.cmd.Wait(); close(g.ended) }()
	j.goruns = append(j.goruns, g)
}

func (j *job) coordinator() int {
	return check(strconv.Atoi(strings.TrimSpace(j.read("pid." + j.nodes[0]))))
}

func (j *job) cleanUp() {
	if j.t.Failed() {
		var left []string
		for _, pid := range j.processes("") {
			left = append(left, fmt.Sprintf("%d %.40s", pid, filepath.Base(procList(pid, "cmdline")[0])))
		}
		j.t.Log("still there:", strings.Join(left, ", "))
		for _, node := range j.nodes {
			lines := slices.Collect(strings.Lines(j.read("err." + node)))
			j.t.Logf("the gorun for %s said last:\n%s", node, strings.Join(lines[max(len(lines)-25, 0):], ""))
		}
		j.t.Logf("to replay: make chaos CHAOS_FLAGS='-seed %d -replay %d'", *seed, j.step.number)
	}
	killAll(j, victim{})
	for _, node := range j.nodes { // the test's context has ended, and the disks go with the bed if this fails
		_ = exec.Command("on", node, "umount", "--lazy", j.dir+"/"+scratchDisk, j.dir+"/"+logDisk).Run()
	}
}

func (j *job) must(err error) {
	j.t.Helper()
	if err != nil {
		j.t.Fatal(err)
	}
}

func (j *job) run(args ...string) string {
	j.t.Helper()
	return testutil.Command{Dir: j.dir, Env: []string{"PWD=" + j.dir}}.Run(j.t, args...).Want(0).Stdout
}

// read joins the job's files that match a pattern.
func (j *job) read(pattern string) string {
	var all []byte
	for _, file := range check(filepath.Glob(filepath.Join(j.dir, pattern))) {
		all = append(all, check(os.ReadFile(file))...)
	}
	return string(all)
}

// await polls for as long as the slowest recovery may take. It also fails at a doubled attempt.
func (j *job) await(what string, holds func() bool) {
	j.t.Helper()
	for limit := time.Now().Add(30*time.Second + 6**nodeTimeout); ; time.Sleep(stepTime) {
		done := holds()
		if doubled := j.read(doubledFile); doubled != "" {
			j.t.Fatalf("a doubled attempt: %s", doubled)
		} else if done {
			return
		} else if time.Now().After(limit) {
			j.t.Fatalf("a hang: waited in vain for %s", what)
		}
	}
}

func (j *job) awaitGone(pid int) {
	j.t.Helper()
	j.await(fmt.Sprint("the end of process ", pid), func() bool { return !lives(pid) })
}

func lives(pid int) bool { return exists(fmt.Sprintf("/proc/%d/cwd", pid)) }

// awaitSteady waits until all ranks of an attempt on all nodes have taken two more steps.
func (j *job) awaitSteady() {
	j.t.Helper()
	first := map[int]int{}
	j.await("an attempt that runs", func() bool {
		if !slices.ContainsFunc(j.goruns, (*started).runs) {
			j.t.Fatal("the job has ended")
		}
		stepped := 0
		for _, r := range j.newest() {
			if _, seen := first[r.PID]; !seen {
				first[r.PID] = r.steps
			}
			if r.steps >= first[r.PID]+2 {
				stepped++
			}
		}
		return stepped == workers*ranksPerNode
	})
}

func (g *started) runs() bool {
	select {
	case <-g.ended:
		return false
	default:
		return true
	}
}

// awaitEnd waits for each gorun that had ranks. One that waited as a spare may wait on for another host.
func (j *job) awaitEnd(success bool) {
	j.t.Helper()
	for _, g := range j.goruns {
		if !slices.ContainsFunc(j.newest(), func(r record) bool { return r.Host == g.host }) {
			_ = g.cmd.Process.Signal(syscall.SIGTERM) // it may have ended
			continue
		}
		j.await("the end of the gorun for "+g.host, func() bool { return !g.runs() })
		if g.cmd.ProcessState.Success() != success {
			j.t.Fatalf("the gorun for %s has ended with %v", g.host, g.cmd.ProcessState)
		}
	}
}

// records returns all ranks so far, in the order of their starts.
func (j *job) records() (all []record) {
	for _, file := range check(filepath.Glob(filepath.Join(j.dir, "rank.*"))) {
		var r record
		if line, steps, whole := bytes.Cut(check(os.ReadFile(file)), []byte("\n")); whole {
			j.must(json.Unmarshal(line, &r))
			r.steps = len(steps)
			all = append(all, r)
		}
	}
	slices.SortFunc(all, func(a, b record) int { return a.Started.Compare(b.Started) })
	return all
}

// newest returns the ranks of the latest attempt, in order.
func (j *job) newest() []record {
	all := j.records()
	ranks := slices.DeleteFunc(slices.Clone(all), func(r record) bool { return r.Attempt != all[len(all)-1].Attempt })
	slices.SortFunc(ranks, func(a, b record) int { return a.Rank - b.Rank })
	return ranks
}

// processes lists the job's living processes on a node, or with "" on all.
func (j *job) processes(host string) (pids []int) {
	network := func(process string) string {
		name, _ := os.Readlink(process + "/ns/net") // it may have ended
		return name
	}
	for _, entry := range check(os.ReadDir("/proc")) {
		pid, err := strconv.Atoi(entry.Name())
		if err == nil && slices.Contains(procList(pid, "environ"), "SCRIPT_MARK="+j.dir) &&
			(host == "" || network("/proc/"+entry.Name()) == network(holder(host))) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// procList reads a file of a process that lists words. It gives one empty word if the process has ended.
func procList(pid int, file string) []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	return strings.Split(string(text), "\x00")
}
