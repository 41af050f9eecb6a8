package main

import "github.com/gorun-hpc/gorun/internal/job"

func launch([]string) error {
	return job.Usagef("this build runs only subcommands")
}
