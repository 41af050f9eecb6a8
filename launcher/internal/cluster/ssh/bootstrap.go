package ssh

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/launcher/internal/cluster/nodeset"
	"github.com/gorun-hpc/gorun/launcher/internal/plan/survey"
	"github.com/gorun-hpc/gorun/launcher/internal/service/probe"
	"github.com/gorun-hpc/gorun/launcher/internal/spawn"
	"github.com/gorun-hpc/gorun/launcher/job"
)

// Markers set the script's and the agent's lines apart from a login script's.
const (
	markerAgent   = "gorun-bootstrap:agent "
	markerMachine = "gorun-bootstrap:machine "
	markerSend    = "gorun-bootstrap:send "
)

//go:embed bootstrap.sh
var bootstrapScript string

// BuildID identifies an executable's contents.
func BuildID(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	// The linker's note holds a hash of the whole file, and is far quicker to read.
	var identity io.Reader = file
	if image, err := elf.NewFile(file); err == nil && image.Section(".note.go.buildid") != nil {
		identity = image.Section(".note.go.buildid").Open()
	}
	hash := sha256.New()
	_, err = io.Copy(hash, identity)
	return fmt.Sprintf("%x", hash.Sum(nil)[:12]), err
}

// bundle is what a node without this gorun is sent: gorun, its plugins and its probe.
type bundle struct {
	// paths maps a file's name in the copy to its path here.
	paths  map[string]string
	script string
}

func newBundle(parent spawn.Options, getenv func(string) string) (*bundle, error) {
	id, err := BuildID(parent.Gorun)
	if err != nil {
		return nil, fmt.Errorf("identify this gorun: %w", err)
	}
	self, err := parent.Installed()
	if err != nil {
		return nil, fmt.Errorf("find this gorun: %w", err)
	}
	b := &bundle{paths: map[string]string{}}
	var plugins []string
	contents := sha256.New()
	for _, dir := range loader.DirsOf(self, getenv) {
		entries, _ := os.ReadDir(dir) // a folder on the search path need not exist
		for _, entry := range entries {
			name := entry.Name()
			wanted := strings.HasPrefix(name, "gorun-plugin-") || name == probe.NCCLLibrary
			if !wanted || strings.ContainsAny(name, " \t\n*?[") || b.paths[name] != "" {
				continue
			}
			info, err := os.Stat(filepath.Join(dir, name))
			if err == nil && info.Mode().IsRegular() &&
				(info.Mode()&0o111 != 0 || filepath.Ext(name) == survey.NeedsSuffix) {
				b.paths[name], plugins = filepath.Join(dir, name), append(plugins, name)
				fmt.Fprintln(contents, name, info.Size(), info.ModTime().UnixNano())
			}
		}
	}
	b.paths["gorun"] = parent.Gorun
	// gorun goes last: a copy that has it is whole.
	arguments := shellquote.Join(append(append([]string{self, id, fmt.Sprintf("%s-%x", id, contents.Sum(nil)[:4])},
		plugins...), "gorun")...)
	// The braces make the shell read all of the script before it runs any.
	b.script = "{ set -- " + arguments + "\n" + bootstrapScript + "}\n"
	return b, nil
}

// bootstrap talks to /bin/sh on another node until an agent greets. Neither side
// speaks out of turn, so nothing is lost to a shell that reads ahead.
func (b *bundle) bootstrap(conn *nodeset.Conn, o setup, chatter *tail) (nodeset.Greeting, error) {
	var g nodeset.Greeting
	_, writeErr := io.WriteString(conn, b.script)
	for {
		// After a failed write, what remains to be read has the reason.
		line, err := conn.ReadLine()
		if err != nil && !errors.Is(err, nodeset.ErrLongLine) {
			chatter.add(string(line))
			return g, err
		}
		if _, machine, found := bytes.Cut(line, []byte(markerMachine)); found {
			if err := checkMachine(strings.TrimSpace(string(machine))); err != nil {
				return g, err
			}
			_, writeErr = io.WriteString(conn, "\n")
		} else if _, name, found := bytes.Cut(line, []byte(markerSend)); found {
			if err := b.send(conn, strings.TrimSpace(string(name))); err != nil {
				return g, err
			}
		} else if bytes.Contains(line, []byte(markerAgent)) && writeErr == nil {
			if err := conn.Send(o); err != nil {
				return g, err
			}
			err = conn.Receive(&g)
			return g, err
		} else {
			chatter.add(string(line))
		}
	}
}

// checkMachine takes what uname -sm printed.
func checkMachine(machine string) error {
	names := map[string][]string{"amd64": {"Linux x86_64"}, "arm64": {"Linux aarch64", "Linux arm64"}}
	if !slices.Contains(names[runtime.GOARCH], machine) {
		return job.Errorf(job.ExitInternal, "it is %s, where this gorun for %s cannot run: "+
			"start one gorun a node there instead (see --nnodes)", machine, runtime.GOARCH)
	}
	return nil
}

// send writes a file's size on a line, and then the file.
func (b *bundle) send(conn *nodeset.Conn, name string) error {
	file, err := os.Open(b.paths[name])
	if err != nil {
		return job.Errorf(job.ExitInternal, "copy %s: %w", name, err)
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil {
		_, err = fmt.Fprintln(conn, info.Size())
	}
	if err == nil {
		_, err = io.CopyN(conn, file, info.Size())
	}
	return err
}
