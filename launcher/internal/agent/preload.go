package agent

import (
	"cmp"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/agentapi/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/jobplan"
	"github.com/gorun-hpc/gorun/launcher/internal/nodeproto"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/program"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/rankenv"
	"github.com/gorun-hpc/gorun/launcher/internal/preload"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// copies is the node's part in --preload-binary and --preload-files.
type copies struct {
	// pieces has room for the one answer that is awaited.
	pieces chan wire.Frame
	// folder is nil until it has been filled, and then serves all attempts.
	folder atomic.Pointer[preload.Folder]
	failed error
	told   atomic.Bool
}

// preload fetches the job's files, once, and returns the job as it runs with them.
func (a *agent) preload(request nodeproto.Survey) (*job.Spec, error) {
	spec, c := request.Spec, &a.copies
	switch {
	case spec == nil || !spec.Preload.Any() || request.JobID == "":
		return spec, nil
	case request.Preload == nil:
		return nil, job.Usagef("the coordinator's command preloads nothing: give every node the same flags")
	case c.folder.Load() == nil && c.failed == nil:
		c.failed = a.fetch(spec, request.Preload)
	}
	if c.failed != nil {
		return nil, c.failed
	}
	return c.folder.Load().Adapt(spec, request.Preload), nil
}

func (a *agent) fetch(spec *job.Spec, files *preload.Manifest) error {
	site := &rankenv.Site{Survey: jobplan.Survey{Hostname: hostname()}, Environ: os.Environ()}
	parent := cmp.Or(rankenv.Base(spec, &spec.Programs[0], site).Getenv("TMPDIR"), "/tmp")
	folder := preload.NewFolder(program.Abs(string(spec.Dir), parent))
	fmt.Print(folder.Path) // for the keeper, which removes it
	err := folder.Create(files)
	if err == nil {
		err = folder.Receive(files, func(want preload.Want) wire.Frame {
			a.peer.Send(preload.TypeWant.Frame(want))
			return <-a.copies.pieces
		})
	}
	if err == nil {
		a.copies.folder.Store(folder)
	}
	return err
}

func (c *copies) takePiece(_ string, f wire.Frame) error {
	c.pieces <- f
	return nil
}

// noteWritten tells the user, once, where the ranks' own files are.
func (a *agent) noteWritten() {
	if folder := a.copies.folder.Load(); folder != nil && folder.Written() && !a.copies.told.Swap(true) {
		a.note("the files that ranks wrote on %s are kept in %s", hostname(), folder.Path)
	}
}
