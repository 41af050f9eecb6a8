package slurm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/textio"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tool"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// resource matches a generic resource in squeue's lists, as "gres:gpu:2" or "gres/gpu:a100=2", by Slurm's version.
var resource = textio.Pattern(`^(?:gres[:/])?(([^:=]+).*)$`)

// wholeNodeGPUs returns the variables with which srun gives an agent all GPUs that a component has on its node.
//
// A step that asks for none inherits the job's request. If that counts by the task, an agent gets
// one task's GPUs; if it is a total, Slurm divides it anew, or refuses the step. A step that asks
// by the socket gets all of each node's, though srun accepts that only as a variable.
func wholeNodeGPUs(environ job.Strings, component hostfile.Component) ([]string, error) {
	// The variables show that a job has GPUs, but under srun --pty not how it asked for them.
	if !slices.ContainsFunc(environ, func(pair string) bool { return strings.HasPrefix(pair, "SLURM_GPUS") }) {
		return nil, nil
	}
	id := cmp.Or(environ.Getenv("SLURM_JOB_ID"+component.Suffix), environ.Getenv("SLURM_JOBID"))
	environ = slices.DeleteFunc(slices.Clone(environ), func(pair string) bool {
		return strings.HasPrefix(pair, "SQUEUE_") // they would filter the answer
	})
	output, err := tool.Output(environ, "squeue", "--noheader", "--jobs="+id,
		"--Format=JobID:|,tres-per-job:|,tres-per-task:|,tres-per-node:")
	if err != nil {
		return nil, job.Errorf(job.ExitInternal, "squeue cannot tell how job %s asked for its GPUs: %w: "+
			"check that squeue --jobs=%[1]s works here", id, err)
	}
	for line := range strings.Lines(output) { // an array's or a heterogeneous job's other parts are listed too
		if requests, found := strings.CutPrefix(line, id+"|"); found {
			return gresVariables(requests), nil
		}
	}
	return nil, nil
}

// gresVariables does the work of wholeNodeGPUs, given the job's requests in total, by the task and by the node.
func gresVariables(requests string) []string {
	var variables, others []string
	for column, list := range strings.Split(requests, "|") {
		const byNode = 2
		for item := range strings.SplitSeq(strings.TrimSpace(list), ",") {
			match := resource().FindStringSubmatch(strings.ReplaceAll(item, "=", ":"))
			switch {
			case match == nil || item == "N/A" || strings.HasSuffix(match[1], ":0"):
			case match[2] == "gpu" && column != byNode:
				variables = []string{"SLURM_GPUS_PER_SOCKET=1"}
			case match[2] != "gpu" && column == byNode:
				others = append(others, match[1])
			}
		}
	}
	if variables != nil && others != nil { // a step that asks for one resource inherits no other
		variables = append(variables, "SLURM_GRES="+strings.Join(others, ","))
	}
	return variables
}
