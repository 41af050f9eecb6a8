package loader_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/env"
	"github.com/gorun-hpc/gorun/internal/plugin/loader"
	"github.com/gorun-hpc/gorun/internal/plugin/pmixproc"
	"github.com/gorun-hpc/gorun/internal/plugin/subprocess"
	"github.com/gorun-hpc/gorun/plugins"
	"github.com/gorun-hpc/gorun/plugins/backend"
)

// TestMain is a plugin when the binary is called gorun-plugin-NAME. The name chooses the behaviour.
func TestMain(m *testing.M) {
	name, isPlugin := strings.CutPrefix(filepath.Base(os.Args[0]), loader.Prefix)
	switch {
	case !isPlugin:
		os.Exit(m.Run())
	case name == "future":
		fmt.Println("1|99|unix|/nowhere|grpc|")
		time.Sleep(time.Minute)
	case name == "other":
		pmixproc.Serve(nil)
	case name == "noisy":
		fmt.Print("vendor library 1.0\nno newline after this: ")
	}
	plugins.Serve(fake(name))
}

type fake string

func (f fake) Describe() backend.Description {
	d := backend.Description{
		Name: string(f), DeviceMemory: true, Options: []backend.Option{{Name: "mine"}},
		Capabilities: []backend.Capability{{Kind: backend.Batch},
			{Kind: backend.Reduce, Types: []backend.Type{backend.Int8}, Reductions: []backend.Reduction{}}},
	}
	switch f {
	case "renamed":
		d.Name = "original"
	case "nobatch":
		d.Capabilities = nil
	}
	return d
}

func (f fake) Probe(_ context.Context, options map[string]string) backend.Status {
	switch f {
	case "crashing":
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	case "hanging":
		select {}
	}
	return backend.Status{Reason: fmt.Sprint(options, os.Getenv("WORD")), Remedy: "install it"}
}

func (fake) Open(context.Context, backend.Config) (backend.Session, error) {
	return nil, errors.ErrUnsupported
}

func install(t *testing.T, dir, name string) string {
	t.Helper()
	self, err := os.Executable()
	path := filepath.Join(dir, loader.Prefix+name)
	if err := errors.Join(err, os.Symlink(self, path)); err != nil {
		t.Fatal(err)
	}
	return path
}

func script(t *testing.T, text string, mode os.FileMode) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), loader.Prefix+"script")
	if err := os.WriteFile(path, []byte(text), mode); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFind(t *testing.T) {
	first, second, work := t.TempDir(), t.TempDir(), t.TempDir()
	t.Chdir(work)
	want := []loader.Plugin{{Name: "a", Path: install(t, second, "a")}, {Name: "b", Path: install(t, first, "b")}}
	for dir, names := range map[string][]string{second: {"b", "pmix", "a.old"}, work: {"here"}} {
		for _, name := range names {
			install(t, dir, name)
		}
	}
	t.Setenv(env.VarPluginPath, ":.:"+first+":./:/nowhere:"+second+":")
	if got := loader.List(os.Getenv); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if path, err := loader.Find("b", os.Getenv); path != want[1].Path {
		t.Errorf("got %s, %v", path, err)
	}
	_, err := loader.Find("here", os.Getenv)
	if !errors.Is(err, loader.ErrNotFound) || !strings.Contains(err.Error(), "installed: a, b") ||
		!strings.Contains(err.Error(), env.VarPluginPath) {
		t.Errorf("a plugin in the working directory gave %v", err)
	}
	for _, name := range []string{"", "b/../" + loader.Prefix + "b", "a.old"} {
		if path, err := loader.Find(name, os.Getenv); err == nil {
			t.Errorf("%q gave %s", name, path)
		}
	}
}

func TestInspect(t *testing.T) {
	long := filepath.Join(t.TempDir(), strings.Repeat("x", 120))
	if err := os.Mkdir(long, 0o700); err != nil {
		t.Fatal(err)
	}
	for name, tmp := range map[string]string{"plain": "/nowhere", "noisy": long} {
		path := install(t, t.TempDir(), name)
		t.Run(name, func(t *testing.T) {
			t.Setenv("TMPDIR", tmp)
			t.Setenv("WORD", "the host's")
			query := loader.Query{Environ: []string{"WORD=given"}, Probe: true,
				Options: map[string]string{"mine": "1", "theirs": "2"}}
			report, err := loader.Inspect(t.Context(), path, query)
			if err != nil || !reflect.DeepEqual(report.Description, fake(name).Describe()) {
				t.Fatalf("got %+v, %v", report, err)
			}
			if got, want := report.Unusable().Error(),
				"backend "+name+" is not usable: map[mine:1]given: install it"; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestABadPluginGetsCauseAndRemedy(t *testing.T) {
	dir := t.TempDir()
	for want, path := range map[string]string{
		"speaks plugin protocol 99, and this gorun only 1: upgrade gorun": install(t, dir, "future"),
		"and not a backend plugin":                                        install(t, dir, "other"),
		"its file must be called gorun-plugin-original":                   install(t, dir, "renamed"),
		"must declare the Batch capability":                               install(t, dir, "nobatch"),
		"while loading its libraries: it was killed by SIGKILL":           install(t, dir, "crashing"),
		"no answer within 2s (see GORUN_PLUGIN_TIMEOUT)":                  install(t, dir, "hanging"),
		"is missing":                filepath.Join(dir, "absent"),
		"chmod +x":                  script(t, "#!/bin/sh\n", 0o600),
		"build it for this machine": script(t, "\x7fELF", 0o700),
		"exited with status 127; it printed: libx.so: not found": script(t,
			"#!/bin/sh\necho libx.so: not found >&2; exit 127\n", 0o700),
		"gave no handshake within 2s": script(t, "#!/bin/sh\nsleep 600\n", 0o700),
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			query := loader.Query{Probe: true}
			if strings.Contains(want, "2s") {
				query.Environ = append(os.Environ(), loader.VarTimeout+"=2")
			}
			_, err := loader.Inspect(t.Context(), path, query)
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestARunningPluginHasNoFile(t *testing.T) {
	path := install(t, t.TempDir(), "plain")
	tmp, err := os.MkdirTemp("/tmp", "")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(tmp)
	t.Setenv("TMPDIR", tmp)
	plugin, err := plugins.Load(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	if files, _ := os.ReadDir(tmp); len(files) > 0 {
		t.Errorf("SIGKILL would leave %v", files)
	}
	if d, err := plugin.Describe(t.Context()); d.Name != "plain" || err != nil {
		t.Errorf("got %+v, %v", d, err)
	}
	if err := plugin.Close(); err != nil {
		t.Errorf("closing the lifeline: %v", err)
	}
}

func TestAStoppedPluginIsFrozenUnlessTheJobIsSuspended(t *testing.T) {
	t.Parallel()
	command := subprocess.Command{Path: install(t, t.TempDir(), "plain"), Timeout: subprocess.DefaultTimeout}
	p, err := subprocess.Start(t.Context(), command)
	if err != nil {
		t.Fatal(err)
	}
	if err := syscall.Kill(p.PID, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	const suspendedLooks = 8 // more than a stopped plugin is given
	var looks atomic.Int32
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err = p.Watch(ctx, func() bool { return looks.Add(1) <= suspendedLooks })
	if err == nil || !strings.Contains(err.Error(), "is frozen") || looks.Load() <= suspendedLooks {
		t.Errorf("got %v after %d looks", err, looks.Load())
	}
	if err := p.Stop(); err == nil || !strings.Contains(err.Error(), "SIGKILL") {
		t.Errorf("Stop gave %v", err)
	}
}

func TestRunByHand(t *testing.T) {
	output, err := exec.Command(install(t, t.TempDir(), "plain")).CombinedOutput()
	if err == nil || !strings.Contains(string(output), "see gorun plugin list") {
		t.Errorf("got %q, %v", output, err)
	}
}
