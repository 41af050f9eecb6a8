package hub

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/control"
	"github.com/gorun-hpc/gorun/internal/job"
	"github.com/gorun-hpc/gorun/internal/pluginhost"
	"github.com/gorun-hpc/gorun/internal/pluginproc"
	"github.com/gorun-hpc/gorun/internal/pmixrpc"
)

// pmixServer is a running gorun-plugin-pmix.
type pmixServer struct {
	process *pluginproc.Process
	dir     string
	// environs holds each rank's variables.
	environs map[int][]string
}

func (n *Node) startPMIx() (*pmixServer, error) {
	path, err := pluginhost.Find("pmix", job.Strings(n.config.Environ).Getenv)
	if err != nil {
		return nil, fmt.Errorf("%w (make builds it where OpenPMIx's headers are, on Debian in libpmix-dev)", err)
	}
	s := &pmixServer{}
	if s.dir, err = os.MkdirTemp("", "gorun-pmix-"); err != nil {
		return nil, fmt.Errorf("the PMIx server needs a folder in TMPDIR: %w", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), pluginproc.DefaultPatience)
	defer cancel()
	if s.process, err = pluginproc.Start(ctx, pluginproc.Command{Protocol: pmixrpc.Protocol, Path: path, Environ: n.pmixEnviron()}); err != nil {
		return nil, errors.Join(fmt.Errorf("plugin %s %w", path, err), os.RemoveAll(s.dir))
	}
	description := pmixrpc.Job{
		Namespace: n.namespace(), Socket: n.Socket(), Dir: s.dir, Node: n.config.Node, Hosts: n.job.Hosts,
		Nodes: n.job.Nodes, Oversubscribed: len(n.local) > runtime.NumCPU(),
	}
	for rank := range n.job.Nodes {
		description.Apps = append(description.Apps, n.job.app(rank))
	}
	if s.environs, err = pmixrpc.Start(ctx, s.process.Conn, description); err != nil {
		return nil, errors.Join(fmt.Errorf("plugin %s: %w", path, err), s.process.Stop(), os.RemoveAll(s.dir))
	}
	settings := openMPISettings(description)
	// MPICH 5 refuses to choose between PMI and PMIx. A build without PMI takes this to mean PMIx.
	if job.Strings(n.config.Environ).Getenv("MPIR_CVAR_PMI_VERSION") == "" {
		settings = append(settings, "MPIR_CVAR_PMI_VERSION=1")
	}
	for rank, environ := range s.environs {
		s.environs[rank] = append(environ, settings...)
	}
	n.tasks.Go(func() {
		select {
		case <-s.process.Done():
			n.mu.Lock()
			defer n.mu.Unlock()
			if !n.closed {
				n.tell(linkFail, Failure{Rank: control.NoRank, Code: job.ExitInternal, Message: fmt.Sprintf(
					"the PMIx server on host %s %v", n.job.Hosts[n.config.Node], s.process.Err())})
			}
		case <-n.done:
		}
	})
	return s, nil
}

// pmixEnviron lets the user's PMIX_MCA_* settings win, and drops what an outer job's server has set.
func (n *Node) pmixEnviron() []string {
	environ := slices.DeleteFunc(slices.Clone(n.config.Environ), func(pair string) bool {
		return strings.HasPrefix(pair, "PMIX_") && !strings.HasPrefix(pair, "PMIX_MCA_")
	})
	// The other stores are files, which a container may not see and whose format
	// differs between versions. The other check of identity needs a daemon.
	for name, value := range map[string]string{"PMIX_MCA_gds": "hash", "PMIX_MCA_psec": "native"} {
		if job.Strings(environ).Getenv(name) == "" {
			environ = append(environ, name+"="+value)
		}
	}
	return environ
}

func openMPISettings(j pmixrpc.Job) []string {
	settings := []string{
		// Open MPI 4 runs alone unless it recognises its launcher. These leave
		// it no such check and no way but PMIx. Version 5 ignores them.
		"OMPI_MCA_schizo=ompi", "OMPI_MCA_ess=pmi", "OMPI_MCA_pmix=^s1,s2,cray,flux,isolated",
		// Binding is gorun's job.
		"OMPI_MCA_orte_bound_at_launch=1",
	}
	if j.Oversubscribed {
		settings = append(settings, "OMPI_MCA_mpi_oversubscribe=1")
	}
	if len(j.Hosts) > 1 { // addresses travel between nodes in the fence of MPI_Init only
		settings = append(settings, "OMPI_MCA_pmix_base_async_modex=0", "OMPI_MCA_pmix_base_collect_data=1")
	}
	return settings
}

// stop does nothing on a nil server.
func (s *pmixServer) stop() {
	if s == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushLimit)
	defer cancel()
	// The job's result stands however the server ends.
	_ = pmixrpc.Stop(ctx, s.process.Conn)
	_ = s.process.Stop()
	_ = os.RemoveAll(s.dir)
}
