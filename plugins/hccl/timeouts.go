//go:build cgo

package hccl

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"
)

const varConnectTimeout, varExecTimeout = "HCCL_CONNECT_TIMEOUT", "HCCL_EXEC_TIMEOUT"

// connectTimeoutLifted says that gorun has set the variable, and the user has not.
var connectTimeoutLifted atomic.Bool

// liftTimeouts makes HCCL wait for a late rank as long as the chip allows, so
// that --collective-timeout decides. HCCL reads them at its first communicator.
func liftTimeouts(chip generation) (err error) {
	if os.Getenv(varConnectTimeout) == "" {
		err = os.Setenv(varConnectTimeout, "7200")
		connectTimeoutLifted.Store(true)
	}
	if os.Getenv(varExecTimeout) == "" {
		longest := "17340"
		if chip == atlasA2 || chip == ascend950 {
			longest = "0" // for ever
		}
		err = errors.Join(err, os.Setenv(varExecTimeout, longest))
	}
	return err
}

// joinLimit is a variable for tests.
var joinLimit = 5 * time.Minute

// limitJoin keeps a broken network from using up the lifted time-out. Nobody
// is late for a Join, since the members have just met on the host.
func limitJoin(ctx context.Context) (context.Context, context.CancelFunc) {
	if !connectTimeoutLifted.Load() {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, joinLimit, fmt.Errorf("HCCL did not connect the ranks within %v: "+
		"name the network with --interface, or set %s to wait longer", joinLimit, varConnectTimeout))
}
