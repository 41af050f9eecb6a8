package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/process"
)

const (
	gorunName = "gorun"
	// barePipes is no launcher: the benchmark starts the ranks and reads a pipe from each.
	barePipes = "bare pipes"
)

// launcher is one way to start ranks.
type launcher struct {
	name, path string
	// flags come first and end in the one for the rank count. tagFlags ask for tagged output.
	flags, tagFlags []string
}

// findLaunchers returns gorun, and the peers that are installed and wanted.
func findLaunchers(gorun, peers string, wanted *regexp.Regexp) ([]launcher, error) {
	hydra := []string{"-hosts", "localhost", "-np"}
	openMPI := []string{"--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np"}
	var found []launcher
	for _, l := range []launcher{
		{gorunName, gorun, []string{"-np"}, []string{"--tag-output"}},
		{"Hydra 4", "mpiexec.hydra", hydra, []string{"-l"}},
		{"Hydra 5", filepath.Join(peers, "mpich5/bin/mpiexec"), hydra, []string{"-l"}},
		{"Open MPI 4", "mpirun.openmpi", openMPI, []string{"--tag-output"}},
		{"Open MPI 5", filepath.Join(peers, "ompi5/bin/mpirun"), openMPI, []string{"--output", "tag"}},
		{"torchrun", filepath.Join(peers, "torch/bin/torchrun"), []string{"--no-python", "--nproc-per-node"},
			[]string{"--tee", "1"}},
	} {
		if l.name != gorunName && !wanted.MatchString(l.name) {
			continue
		}
		path, err := exec.LookPath(l.path)
		if err == nil {
			l.path, err = filepath.Abs(path)
		}
		switch {
		case err == nil:
			found = append(found, l)
		case l.name == gorunName:
			return nil, fmt.Errorf("%w (run make first)", err)
		default:
			fmt.Fprintf(os.Stderr, "leaving out %s: %v\n", l.name, err)
		}
	}
	return found, nil
}

// job is what a launcher is asked to run.
type job struct {
	ranks   int
	program []string
	tagged  bool
	// outputSize is about how much it prints, and limit how long it may take.
	outputSize int
	limit      time.Duration
}

// outcome is one run of a job.
type outcome struct {
	began, ended time.Time
	code         int
	stdout       [][]byte // one for each pipe
	stderr       []byte
	// memory is the sum of the peak resident sizes of the launcher's own processes, if the job is tagged.
	memory int64
}

// run runs the job in a scratch folder, and kills whatever it leaves.
func (l launcher) run(j job) (outcome, error) {
	commands := [][]string{slices.Concat([]string{l.path}, l.flags, []string{strconv.Itoa(j.ranks)}, j.program)}
	if l.name == barePipes {
		commands = slices.Repeat([][]string{j.program}, j.ranks)
	} else if j.tagged {
		commands[0] = slices.Insert(commands[0], 1, l.tagFlags...)
	}
	dir, err := os.MkdirTemp("", "launch")
	if err != nil {
		return outcome{}, err
	}
	defer os.RemoveAll(dir)
	stderr, err := os.Create(filepath.Join(dir, "stderr"))
	if err != nil {
		return outcome{}, err
	}
	defer stderr.Close()
	reaper := process.NewReaper(1)
	defer reaper.Close()
	defer process.Sweep(10 * time.Second)

	// The buffers are touched now, so that the reader costs little while the clock runs.
	buffers := make([]*bytes.Buffer, len(commands))
	for i := range buffers {
		buffers[i] = bytes.NewBuffer(bytes.Repeat([]byte{0}, j.outputSize/len(commands)+bytes.MinRead)[:0])
	}
	var o outcome
	var running sync.WaitGroup
	var started []*process.Process
	o.began = time.Now()
	for i, args := range commands {
		reader, writer, err := os.Pipe()
		if err != nil {
			return o, err
		}
		defer reader.Close()
		process, err := process.Start(process.Command{
			Path: args[0], Args: args, Dir: dir, Env: append(os.Environ(), "TMPDIR="+dir),
			Files: []*os.File{1: writer, 2: stderr}, Reaper: reaper,
		})
		_ = writer.Close()
		if err != nil {
			return o, err
		}
		started = append(started, process)
		running.Go(func() {
			_, _ = buffers[i].ReadFrom(reader) // lost output shows in the check
			process.Wait()
		})
	}
	ended := make(chan time.Time, 1)
	go func() { running.Wait(); ended <- time.Now() }()

	var sampling <-chan time.Time
	if j.tagged {
		sampling = time.Tick(25 * time.Millisecond)
	}
	for overdue := time.After(j.limit); o.ended.IsZero(); {
		select {
		case o.ended = <-ended:
		case <-sampling:
			o.memory = max(o.memory, launcherMemory())
		case <-overdue:
			return o, fmt.Errorf("no end within %v", j.limit)
		}
	}
	for i, process := range started {
		o.code = max(o.code, process.Wait().Code())
		o.stdout = append(o.stdout, buffers[i].Bytes())
	}
	o.stderr, err = os.ReadFile(stderr.Name())
	return o, err
}

// launcherMemory sums the peak resident sizes of the descendants that are not ranks.
func launcherMemory() (total int64) {
	self, _ := process.Inspect(os.Getpid())
	for _, info := range process.Descendants() {
		// A rank that has yet to exec bears its parent's name, and shares its memory.
		if info.Name == self.Name || info.Forked {
			continue
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", info.PID)) // it may have ended
		_, rest, _ := bytes.Cut(status, []byte("VmHWM:"))
		var kib int64
		if _, err := fmt.Sscan(string(rest), &kib); err == nil {
			total += kib << 10
		}
	}
	return total
}
