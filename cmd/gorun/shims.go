package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/launcher/job"
)

func shimsCommands() []*cli.Command {
	return []*cli.Command{{
		Name:      "shims",
		Usage:     "write links to this gorun named torchrun, mpirun and mpiexec",
		ArgsUsage: "DIR",
		Action: func(c *cli.Context) error {
			if c.NArg() != 1 || c.Args().First() == "" {
				return job.Usagef("%s takes one folder, which you then put first on PATH", c.Command.HelpName)
			}
			if err := writeShims(c.Args().First()); err != nil {
				return job.Errorf(1, "cannot write the links: %w", err)
			}
			return nil
		},
	}}
}

// writeShims replaces only links to a gorun, and writes nothing if anything else is in the way.
func writeShims(dir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	links := []string{dir + "/torchrun", dir + "/mpirun", dir + "/mpiexec"}
	for _, link := range links {
		target, _ := os.Readlink(link) // empty for anything but a link
		if _, err := os.Lstat(link); err == nil && target != self && filepath.Base(target) != "gorun" {
			return fmt.Errorf("%s exists, and is no link to gorun: choose another folder, or remove it", link)
		}
	}
	for _, link := range links {
		if err := os.Remove(link); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := os.Symlink(self, link); err != nil {
			return err
		}
	}
	return nil
}
