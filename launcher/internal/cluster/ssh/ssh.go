// Package ssh starts each agent through a login of its own, and brings gorun to a node that lacks it.
// The login's standard input and output are the agent's stream, so gorun opens no port for it.
// Only in a large job do nodes log in to each other and call back, as tree.go describes.
package ssh

import (
	"context"
	"path/filepath"
	"strings"
	"sync"

	"github.com/kballard/go-shellquote"

	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/resume"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/tool"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// parallelLogins bounds the logins in progress, each of which costs this
// machine a key exchange and perhaps a copy of gorun.
const parallelLogins = 64

type starter struct {
	path   string
	args   []string
	spec   *job.Spec
	parent spawn.Options
	limits []limit
	bundle *bundle
	logins sync.WaitGroup
	// servers take the calls of the nodes of a tree that reconnect.
	servers []*resume.Server
}

// New returns what starts agents by ssh, or by the command that --rsh names.
func New(spec *job.Spec, parent spawn.Options) (nodeset.Starter, error) {
	args, err := rshCommand(spec)
	if err != nil {
		return nil, err
	}
	path, err := tool.Find(spec.Environ, args[0])
	if err != nil {
		return nil, job.Errorf(job.ExitInternal,
			"other hosts cannot be reached: %w: install it, or name another command with --rsh", err)
	}
	files, err := newBundle(parent, spec.Environ.Getenv)
	return &starter{path: path, args: args, spec: spec, parent: parent, limits: ownLimits(), bundle: files}, err
}

// rshCommand returns the login command with its options.
func rshCommand(spec *job.Spec) ([]string, error) {
	args, err := splitSetting(spec.Environ, "--rsh", spec.Nodes.Rsh, rshVars)
	if err != nil {
		return nil, err
	}
	more, err := splitSetting(spec.Environ, "plm_rsh_args", spec.Nodes.RshArgs, rshArgsVars)
	if len(args) == 0 {
		args = []string{"ssh"}
	}
	args = append(args, more...)
	if filepath.Base(args[0]) == "ssh" {
		args = append(args, "-T") // a terminal would garble the stream
	}
	return args, err
}

func (s *starter) Start(ctx context.Context, hosts []job.Host, report func(nodeset.Arrival)) {
	t := &tree{starter: s, hosts: hosts, report: report, turns: make(chan struct{}, parallelLogins)}
	for i, host := range hosts {
		if !nodeset.IsLocal(host) {
			t.places = append(t.places, i)
			continue
		}
		// Before any login, so that the guardian can tell its own children from inherited ones.
		m, err := nodeset.StartMember(s.parent, host, nodeset.NewGreeting(host.Name, s.spec.Nodes.Interface))
		s.logins.Go(func() { report(nodeset.Arrival{Index: i, Member: m, Err: err}) })
	}
	t.grow(ctx)
}

func (s *starter) Close() {
	for _, server := range s.servers {
		server.Close()
	}
	s.logins.Wait()
}

// The variables of Open MPI 4, Open MPI 5, Hydra and Intel MPI.
const (
	rshVars = "OMPI_MCA_plm_rsh_agent OMPI_MCA_orte_rsh_agent PRTE_MCA_plm_ssh_agent " +
		"HYDRA_LAUNCHER_EXEC I_MPI_HYDRA_BOOTSTRAP_EXEC"
	rshArgsVars = "OMPI_MCA_plm_rsh_args PRTE_MCA_plm_ssh_args " +
		"HYDRA_LAUNCHER_EXTRA_ARGS HYDRA_LAUNCH_EXTRA_ARGS I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS"
)

// splitSetting returns the words of a flag's value or, if that is empty, of the first variable that is set.
func splitSetting(environ job.Strings, source, value, variables string) ([]string, error) {
	for name := range strings.FieldsSeq(variables) {
		// Slurm sets Hydra's variables to this option of srun's.
		if text := environ.Getenv(name); value == "" && text != "--external-launcher" {
			source, value = name, text
			if variables == rshVars {
				value, _, _ = strings.Cut(text, " : ") // Open MPI's list of alternatives
			}
		}
	}
	words, err := shellquote.Split(value)
	if err != nil {
		return nil, job.Usagef("%s %q: %w", source, value, err)
	}
	return words, nil
}
