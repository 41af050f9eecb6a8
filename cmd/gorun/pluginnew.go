package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
	"github.com/urfave/cli/v2"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/scaffold"
	"github.com/gorun-hpc/gorun/internal/device/discover"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// takenNames are gorun's own plugins and the vendors that it knows. A new backend's name is also its vendor's.
var takenNames = []string{"shm", "nccl", "hccl", "sdma", "pmix", discover.NVIDIA, discover.AMD, discover.Ascend}

func pluginNewCommand() *cli.Command {
	return &cli.Command{
		Name:      "new",
		Usage:     "write the Go module of a new plugin, in a folder of its name or in FOLDER",
		ArgsUsage: "NAME [FOLDER]",
		Flags: []cli.Flag{
			switchFlag("kit", "start from the kit for libraries that copy NCCL's interface"),
			&cli.StringFlag{Name: "source", Usage: "build against gorun's source in `FOLDER`",
				DefaultText: "that of this gorun"},
		},
		Action: newPlugin,
	}
}

func newPlugin(c *cli.Context) error {
	name, dir := c.Args().First(), cmp.Or(c.Args().Get(1), c.Args().First())
	if c.NArg() < 1 || c.NArg() > 2 || strings.HasPrefix(dir, "-") {
		return job.Usagef("%s takes a name and perhaps a folder, after its flags (see %[1]s --help)",
			c.Command.HelpName)
	}
	if name = strings.TrimPrefix(name, loader.Prefix); loader.CheckName(name) != nil {
		return job.Usagef("%q cannot name a backend: use letters, digits, - and _, but not the word auto", name)
	}
	if slices.Contains(takenNames, name) {
		return job.Usagef("gorun itself uses the name %s: choose another", name)
	}
	source, err := findSource(c.String("source"))
	if err != nil {
		return err
	}
	if err := (scaffold.Module{Name: name, Source: source, Kit: c.Bool("kit")}).Write(dir); err != nil {
		return job.Errorf(1, "%w", err)
	}
	fmt.Printf("To build and check the plugin:\n  cd %s\n  go build\n  gorun plugin check ./%s\n",
		shellquote.Join(dir), loader.Prefix+name)
	return nil
}

// findSource looks where make has built gorun, and where make install has put the source.
func findSource(chosen string) (string, error) {
	if chosen != "" {
		if !scaffold.IsSource(chosen) {
			return "", job.Usagef("--source %q: want the folder that holds gorun's go.mod and examples", chosen)
		}
		return filepath.Abs(chosen)
	}
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	prefix := filepath.Dir(filepath.Dir(self))
	for _, dir := range []string{prefix, filepath.Join(prefix, "share", "gorun", "source")} {
		if scaffold.IsSource(dir) {
			return dir, nil
		}
	}
	return "", job.Usagef("a plugin is built against gorun's source, which is not in %s: pass --source FOLDER", prefix)
}
