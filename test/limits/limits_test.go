// Package limits runs collectives under the limits that ulimit sets.
package limits

import (
	"regexp"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

func TestCollectivesUnderLimits(t *testing.T) {
	environ := []string{
		"gorun=" + testutil.Make(t, "bin/gorun"), "allreduce=" + testutil.Make(t, "bin/examples/allreduce"),
		"c=" + testutil.Make(t, "bin/examples/allreduce-c"), "opsuite=" + testutil.Make(t, "build/opsuite"),
	}
	testutil.Make(t, "bin/gorun-plugin-shm")
	for name, c := range map[string]struct {
		script, want string
		code         int
	}{
		"hard file size": {`ulimit -f 100; "$gorun" -np 3 "$opsuite" -rounds 2 -steps 20`, "", 0},
		"soft file size": {`ulimit -Sf 100; "$gorun" -np 2 "$allreduce"`, "is right", 0},
		"in a plugin": {`ulimit -f 100; "$gorun" -np 2 --backend shm --placement plugin "$allreduce"`, "is right",
			0},
		"without gorun":  {`ulimit -f 100; "$allreduce"`, "is right", 0},
		"in C":           {`ulimit -f 100; "$gorun" -np 2 "$c"`, "", 0},
		"of ranks alone": {`"$gorun" -np 2 sh -c 'ulimit -f 0; exec "$c"'`, "", 0},
		"ranks keep it":  {`ulimit -f 100; "$gorun" -np 1 bash -c '"$allreduce" && ulimit -Sf -Hf'`, " 100\n", 0},
		"too small in C": {`ulimit -f 1; "$c"`, "raise the limit on file size (ulimit -f) from 1024 bytes", 1},
		"locked memory":  {`ulimit -l 0; "$gorun" -np 2 "$allreduce"`, "is right", 0},
		"open files":     {`ulimit -n 64; "$gorun" -np 2 "$allreduce"`, "is right", 0},
		"address space":  {`ulimit -v 4000000; "$gorun" -np 4 "$allreduce"`, "is right", 0},
		"no room to map": {`ulimit -v 4000000; "$gorun" -np 1 "$allreduce" -n 1000000000`, "ipc: ", 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testutil.Command{Env: environ}.Run(t, "bash", "-c", c.script).Want(c.code, regexp.QuoteMeta(c.want))
		})
	}
}
