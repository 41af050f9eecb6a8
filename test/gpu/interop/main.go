//go:build cgo

// Command interop runs under gorun as a program with device code of its own
// would. Its arguments name the checks to make, on a GPU or on the test doubles.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gorun-hpc/gorun/ccl"
	_ "github.com/gorun-hpc/gorun/plugins/hccl"
	_ "github.com/gorun-hpc/gorun/plugins/nccl"
	_ "github.com/gorun-hpc/gorun/plugins/sdma"
)

var checks = map[string]func(context.Context, *ccl.Comm) error{
	"caller": callersMemoryAndStream, "graph": captureAndReplay, "abort": abortWhileWaiting,
	"streams": useEachStream, "crash": crashWhileOthersWait, "splits": splitAndClose,
	"alternate": alternateCommunicators,
	"stall":     stallOneRank, "disagree": disagreeOnCount, "unshared": unsharedMemoryAndStream,
	"default-stream": followDefaultStream, "other-reduction": amidGoodCalls(otherReduction),
	"other-type": amidGoodCalls(otherTypeInTransfer), "crossed": amidGoodCalls(crossedCommunicators),
}

func main() {
	for _, name := range os.Args[1:] {
		if err := run(name); err != nil {
			fmt.Fprintf(os.Stderr, "interop: %s: %v\n", name, err)
			os.Exit(1)
		}
	}
}

func run(name string) error {
	check := checks[name]
	if check == nil {
		return errors.New("no such check")
	}
	ctx, start := context.Background(), time.Now()
	world, err := ccl.Init(ctx)
	if err != nil {
		return err
	}
	err = check(ctx, world)
	setup, closing := world.Setup(), time.Now()
	if err = errors.Join(err, world.Close()); err == nil && world.Rank() == 0 {
		fmt.Printf("%s: ok in %s placement (%.1f s, then %.1f s to close)\n", name, setup.Placement,
			closing.Sub(start).Seconds(), time.Since(closing).Seconds())
	}
	return err
}

// must ends the rank at a failure of something that no check is about.
func must[T any](value T, err error) T {
	need(err)
	return value
}

func need(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "interop:", err)
		os.Exit(1)
	}
}
