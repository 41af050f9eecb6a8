package liveness

import (
	"runtime"

	"github.com/gorun-hpc/gorun/ipc"
)

// Linger calls ready for a short while, as patience allows, and returns its last answer.
//
// A rank with a core of its own spins and never yields it: an unrelated process
// would keep the core for a whole time slice, whereas a sleeper gets it back at once.
func Linger(patience ipc.Patience, ready func() bool) bool {
	if patience.Spins == 0 {
		return patience.Try(ready)
	}
	const rounds = 5
	for range rounds {
		if (ipc.Patience{Spins: patience.Spins}).Try(ready) {
			return true
		}
		runtime.Gosched() // the wait may be for a goroutine of this process
	}
	return false
}
