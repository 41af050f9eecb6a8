// Command gorun starts one process per device, on one machine or on many.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/gorun-hpc/gorun/launcher/job"
)

func main() {
	err := run(os.Args)
	if _, silent := errors.AsType[job.Exit](err); err != nil && !silent {
		fmt.Fprintln(os.Stderr, "gorun:", err)
	}
	os.Exit(job.ExitCode(err))
}

// run takes the very first word as a subcommand if it names one. Anything else is a job.
func run(args []string) error {
	if len(args) > 1 && isSubcommand(args[0], args[1]) {
		return runSubcommand(args)
	}
	return launch(args)
}
