package coordinator

import (
	"syscall"

	"github.com/gorun-hpc/gorun/launcher/internal/preload"
)

// listFiles makes the job's manifest, if it needs one and has none yet. It reports whether the attempt can go on.
func (c *coordinator) listFiles(t *attempt) bool {
	if !c.Spec.Preload.Any() || c.files.Load() != nil {
		return true
	}
	nodes := len(t.nodes)
	go func() { // large files take long
		files, err := preload.List(c.Spec)
		if err == nil {
			err = files.Seal(c.forming, nodes)
		}
		c.post(func() {
			if err != nil {
				c.abort(syscall.SIGTERM, err)
			} else {
				c.files.CompareAndSwap(nil, files)
			}
		})
	}()
	c.await(func() bool { return c.files.Load() != nil || t.cause != nil })
	return t.cause == nil
}
