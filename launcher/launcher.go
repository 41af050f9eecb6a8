// Package launcher runs a job's ranks on one machine or on many, and leaves nothing behind. It is shaped like
// os/exec: [Command] returns a [Job], whose fields may be set before it is run.
//
// The calling program coordinates the job, and a gorun executable runs the ranks on each node. The program keeps
// its signals, its children, its standard streams and its umask, and may run several jobs at once.
package launcher

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/internal/tasks"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Job is a job that is being prepared. Only Spec.Programs needs a value. Running a Job does not change it.
type Job struct {
	// Spec holds all that gorun's flags can say. Package cmdline reads one from a command line.
	Spec job.Spec

	// Env and Dir are the ranks' environment and working directory, and Timeout limits the job. One that is not set
	// leaves the choice to Spec, and then to the calling program's environment and directory, and no limit.
	Env     []string
	Dir     string
	Timeout time.Duration

	// Stdin is read by rank 0, or as Spec.Output.Stdin says. Stdout and Stderr get the ranks' merged output, and
	// Stderr also the launcher's warnings. Nil is empty, or discards. An *os.File is used as it is; anything else is
	// served by a goroutine. If Stdout and Stderr are the same writer, one goroutine at a time calls it.
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	// Gorun is the gorun executable that runs the agents. Empty means the one on PATH.
	Gorun string
	// Subreaper is for a program that does nothing but run one job. It then adopts its orphaned descendants,
	// and kills them if the processes that should have done so are killed themselves.
	Subreaper bool
}

// Command returns the Job of "gorun -np ranks program args...". With 0 ranks, the job has one for each host slot,
// else one for each device, else one.
func Command(ranks int, program string, args ...string) *Job {
	spec := job.Defaults()
	spec.Programs = []job.Program{{Ranks: ranks, Args: append([]string{program}, args...)}}
	return &Job{Spec: spec}
}

// Run starts the job and waits for its end. See [Job.Start] and [Running.Wait].
func (j *Job) Run(ctx context.Context) (*Result, error) {
	running, err := j.Start(ctx)
	if err != nil {
		return nil, err
	}
	return running.Wait()
}

// prepare returns the whole Spec, and how to start agents for it.
func (j *Job) prepare() (*job.Spec, spawn.Options, error) {
	spec := j.Spec
	fillDefaults(&spec)
	spec.Failure.Timeout = cmp.Or(j.Timeout, spec.Failure.Timeout)
	if j.Env != nil {
		spec.Environ = j.Env
	} else if spec.Environ == nil {
		spec.Environ = os.Environ()
	}
	spec.Environ, spec.Programs = slices.Clone(spec.Environ), slices.Clone(spec.Programs)
	if spec.Umask == nil {
		spec.Umask = readUmask()
	}
	if err := cmp.Or(checkPrograms(spec.Programs), j.locate(&spec)); err != nil {
		return nil, spawn.Options{}, err
	}
	if err := tasks.Adapt(&spec); err != nil {
		return nil, spawn.Options{}, err
	}
	gorun, err := exec.LookPath(cmp.Or(j.Gorun, "gorun"))
	if err != nil {
		remedy := "put gorun on PATH, or give its path as Job.Gorun"
		if j.Gorun == spawn.Self {
			remedy = "is /proc mounted?"
		}
		return nil, spawn.Options{}, fmt.Errorf("start the agent: %w (%s)", err, remedy)
	}
	return &spec, spawn.Options{Gorun: gorun, Env: spec.Environ, Subreaper: j.Subreaper}, nil
}

// fillDefaults sets the fields whose zero value has no meaning of its own.
func fillDefaults(spec *job.Spec) {
	defaults := job.Defaults()
	spec.Style = cmp.Or(spec.Style, defaults.Style)
	spec.Torch.Role = cmp.Or(spec.Torch.Role, defaults.Torch.Role)
	c, d := &spec.Collectives, defaults.Collectives
	c.Backend, c.Placement = cmp.Or(c.Backend, d.Backend), cmp.Or(c.Placement, d.Placement)
	c.StreamPolicy, c.Streams = cmp.Or(c.StreamPolicy, d.StreamPolicy), cmp.Or(c.Streams, d.Streams)
	c.MPI = cmp.Or(c.MPI, d.MPI)
}

func checkPrograms(programs []job.Program) error {
	if len(programs) == 0 {
		return job.Usagef("the job has no program: make it with launcher.Command, or set Spec.Programs")
	}
	for _, program := range programs {
		if len(program.Args) == 0 {
			return job.Usagef("a program of the job has no Args")
		}
		if program.Ranks < 0 || program.Ranks > job.MaxRanks {
			return job.Usagef("%s cannot have %d ranks: want 0 to %d", program.Args[0], program.Ranks, job.MaxRanks)
		}
	}
	return nil
}

// locate says in spec where the job is started from.
func (j *Job) locate(spec *job.Spec) error {
	dir, err := filepath.Abs(cmp.Or(j.Dir, string(spec.Dir)))
	if err != nil {
		return job.Usagef("the working directory is gone (%w): change to another", err)
	}
	spec.Dir = job.Text(dir)
	if here, _ := os.Getwd(); here != dir { // this process opens these files
		paths := []*string{&spec.Nodes.HostFile, &spec.Nodes.RankFile, &spec.Output.Report, &spec.Output.Trace}
		for i := range spec.Programs {
			paths = append(paths, &spec.Programs[i].HostFile)
		}
		if spec.Map != nil {
			spec.Map = new(*spec.Map)
			paths = append(paths, &spec.Map.Results)
		}
		for _, path := range paths {
			if *path != "" && *path != "-" && !filepath.IsAbs(*path) {
				*path = filepath.Join(dir, *path)
			}
		}
	}
	if spec.Origin == "" {
		spec.Origin, err = os.Hostname()
	}
	return err
}

// readUmask returns nil if the kernel does not show it. umask(2) would change it for the program's other threads.
func readUmask() *int {
	status, _ := os.ReadFile("/proc/self/status")
	_, text, _ := strings.Cut(string(status), "\nUmask:")
	var mask int
	if _, err := fmt.Sscanf(text, "%o", &mask); err != nil {
		return nil
	}
	return &mask
}
