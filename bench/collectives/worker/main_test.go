package main

import (
	"errors"
	"testing"

	"github.com/gorun-hpc/gorun/ccl"
	"github.com/gorun-hpc/gorun/launcher/launchertest"
)

func TestEveryCaseChecksOut(t *testing.T) {
	launchertest.Local(t, 2).Run(func(_ int, getenv func(string) string) error {
		world, err := ccl.Init(t.Context(), ccl.WithEnv(getenv))
		if err != nil {
			return err
		}
		defer world.Close()
		for _, name := range []string{"allreduce:8", "allreduce-heap:9000", "allgather:9000",
			"reducescatter:9000", "broadcast:9000", "sendrecv:9000"} {
			if _, err := measure(t.Context(), world, name); err != nil {
				return err
			}
		}
		if _, err := measure(t.Context(), world, "scan:8"); err == nil {
			return errors.New("an unknown operation was timed")
		}
		return nil
	})
}
