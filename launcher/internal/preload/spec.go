package preload

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/plan/program"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// varFolder gives the ranks the folder's path.
const varFolder = "GORUN_PRELOAD_DIR"

// Adapt returns the job as this node runs it, with the copies in the folder.
func (f *Folder) Adapt(asked *job.Spec, m *Manifest) *job.Spec {
	spec := *asked
	spec.Programs = slices.Clone(spec.Programs)
	enter := spec.Preload.Enter || len(spec.Preload.Files) > 0
	if !exists(string(spec.Dir)) {
		spec.Dir, enter = job.Text(f.Path), true
	}
	for i := range spec.Programs {
		p := &spec.Programs[i]
		p.Args, p.Env = slices.Clone(p.Args), append(slices.Clone(p.Env), varFolder+"="+f.Path)
		if p.Dir != "" {
			p.Dir = job.Text(program.Abs(string(asked.Dir), string(p.Dir)))
		} else if enter {
			p.Dir = job.Text(f.Path)
			// A program that has not been copied stays where it was typed from.
			typed := program.Abs(string(asked.Dir), p.Args[0])
			isPath := strings.Contains(p.Args[0], "/") || strings.HasSuffix(p.Args[0], ".py")
			if p.Kind != job.KindModule && isPath && !exists(program.Abs(f.Path, p.Args[0])) && exists(typed) {
				p.Args[0] = typed
			}
		}
		if spec.Preload.Binary && i < len(m.Programs) {
			p.Args[0] = filepath.Join(f.Path, m.Programs[i])
		}
	}
	return &spec
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
